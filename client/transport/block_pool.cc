#include "client/transport/block_pool.h"

#include <sys/mman.h>

#include <algorithm>

#include "common/record/content.h"

namespace probe {
namespace {

constexpr int64_t kAlignment = 64;
// Each slice also costs an entry in the queue, which is charged here.
constexpr int64_t kOverheadBytes = 64;
constexpr int64_t kBlockBytes = int64_t{4} << 20;

}  // namespace

class BlockPool::Blocks : public std::enable_shared_from_this<Blocks> {
 public:
  Blocks(int64_t max_bytes, int64_t block_bytes) : unused_(max_bytes), block_bytes_(block_bytes) {}

  ~Blocks() {
    for (char* block : free_) munmap(block, block_bytes_);
  }

  std::shared_ptr<char> Take(int64_t size, absl::Time deadline) {
    absl::MutexLock lock(mu_);
    while (unused_ < size) {
      if (deadline == absl::InfinitePast() || returned_.WaitWithDeadline(&mu_, deadline))
        return nullptr;
    }
    char* block = nullptr;
    if (size == block_bytes_ && !free_.empty()) {
      block = free_.back();
      free_.pop_back();
    } else {
      for (int64_t freed = 0; freed < size && !free_.empty(); freed += block_bytes_) {
        munmap(free_.back(), block_bytes_);
        free_.pop_back();
      }
      void* mapped =
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (mapped == MAP_FAILED) return nullptr;
      madvise(mapped, size, MADV_HUGEPAGE);
      // Otherwise every forked DataLoader worker would make the parent copy these pages.
      madvise(mapped, size, MADV_DONTFORK);
      block = static_cast<char*>(mapped);
    }
    unused_ -= size;
    return {block, [self = shared_from_this(), size](char* done) { self->Return(done, size); }};
  }

 private:
  void Return(char* block, int64_t size) {
    absl::MutexLock lock(mu_);
    if (size == block_bytes_) {
      free_.push_back(block);
    } else {
      munmap(block, size);
    }
    unused_ += size;
    returned_.SignalAll();
  }

  absl::Mutex mu_;
  absl::CondVar returned_;
  int64_t unused_ ABSL_GUARDED_BY(mu_);
  std::vector<char*> free_ ABSL_GUARDED_BY(mu_);
  const int64_t block_bytes_;
};

BlockPool::BlockPool(int64_t max_bytes)
    : max_bytes_(max_bytes),
      block_bytes_(std::clamp(max_bytes / 4, kChunkBytes + kOverheadBytes, kBlockBytes)),
      blocks_(std::make_shared<Blocks>(max_bytes, block_bytes_)) {}

int64_t BlockPool::Footprint(int64_t size) {
  return (size + kAlignment - 1) / kAlignment * kAlignment + kOverheadBytes;
}

BlockPool::Slice BlockPool::Allocate(int64_t size, absl::Time deadline) {
  size = Footprint(size);
  absl::MutexLock lock(mu_);
  if (current_ == nullptr || used_ + size > block_bytes_) {
    current_.reset();
    if (size > block_bytes_) return blocks_->Take(size, deadline);
    current_ = blocks_->Take(block_bytes_, deadline);
    if (current_ == nullptr) return nullptr;
    used_ = 0;
  }
  return {current_, current_.get() + std::exchange(used_, used_ + size)};
}

}  // namespace probe
