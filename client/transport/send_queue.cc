#include "client/transport/send_queue.h"

#include "absl/time/clock.h"

namespace probe {
namespace {

// An entry with no bytes still takes room in a message.
constexpr int64_t kEntryBytes = 32;

}  // namespace

SendQueue::SendQueue(const Options& options)
    : block_limit_(options.block_limit), reclaim_(options.reclaim), pool_(options.max_bytes) {}

BlockPool::Slice SendQueue::TryAllocate(int64_t size) {
  BlockPool::Slice slice;
  do {
    slice = pool_.Allocate(size, absl::InfinitePast());
  } while (slice == nullptr && reclaim_ && reclaim_());
  return slice;
}

BlockPool::Slice SendQueue::Allocate(int64_t size) {
  if (BlockPool::Slice slice = TryAllocate(size)) return slice;
  if (size > max_bytes() / 2) return nullptr;
  while (true) {
    {
      absl::MutexLock lock(mu_);
      if (closed_) return nullptr;
      urgent_ = true;
      readable_.Signal();
    }
    // With no entry waiting, only gRPC can still hold the memory, and not for long.
    const absl::Duration silence = Silence();
    if (silence > block_limit_) return nullptr;
    BlockPool::Slice slice = pool_.Allocate(size, absl::Now() + block_limit_ - silence);
    if (slice != nullptr || WaitUntilEmpty(absl::ZeroDuration())) return slice;
  }
}

void SendQueue::Append(Entry entry) {
  if (entries_.empty()) last_progress_ = absl::Now();
  entry.position = acknowledged_ + entries_.size() + 1;
  if (awaited_bytes_ > 0) {
    awaited_bytes_ -= entry.size + kEntryBytes;
    if (awaited_bytes_ <= 0) readable_.Signal();
  }
  entries_.push_back(std::move(entry));
}

void SendQueue::AppendGaps() {
  for (auto& [key, gap] : std::exchange(gaps_, {})) Append(std::move(gap));
}

void SendQueue::Push(Entry entry) {
  absl::MutexLock lock(mu_);
  if (closed_) return;
  if (entry.kind == Entry::Kind::kWriteFiles) AppendGaps();
  if (entry.counted()) ++totals_.waiting.Of(entry.kind);
  totals_.waiting_bytes += entry.size;
  Append(std::move(entry));
}

void SendQueue::CountGap(v1::Gap::Reason reason, uint64_t step, Entry::Kind of) {
  absl::MutexLock lock(mu_);
  if (closed_) return;
  const Entry none{.kind = Entry::Kind::kGap, .reason = reason, .step = step};
  Entry& gap = gaps_.try_emplace({step, reason}, none).first->second;
  ++(of == Entry::Kind::kCall ? gap.calls : gap.records);
  ++(reason == v1::Gap::REASON_COMPILED_KERNEL ? totals_.compiled : totals_.lost.Of(of));
}

void SendQueue::Goodbye() {
  absl::MutexLock lock(mu_);
  if (std::exchange(closed_, true)) return;
  AppendGaps();
  Append({.kind = Entry::Kind::kGoodbye});
}

SendQueue::Batch SendQueue::Read(uint64_t position, int64_t max_bytes, absl::Duration timeout) {
  absl::MutexLock lock(mu_);
  Batch batch;
  int64_t bytes = 0;
  const auto gather = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    AppendGaps();
    for (position = std::max(position, acknowledged_);
         position - acknowledged_ < entries_.size() && bytes < max_bytes; ++position) {
      bytes += batch.entries.emplace_back(entries_[position - acknowledged_]).size + kEntryBytes;
    }
  };
  gather();
  if (bytes < max_bytes && (!urgent_ || batch.entries.empty())) {
    awaited_bytes_ = max_bytes - bytes;
    readable_.WaitWithTimeout(&mu_, timeout);
    awaited_bytes_ = 0;
    gather();
  }
  batch.last = bytes < max_bytes || position - acknowledged_ >= entries_.size();
  if (batch.last) urgent_ = false;
  return batch;
}

void SendQueue::Acknowledge(uint64_t position) {
  absl::MutexLock lock(mu_);
  for (; acknowledged_ < position && !entries_.empty(); ++acknowledged_) {
    const Entry& entry = entries_.front();
    if (entry.counted()) --totals_.waiting.Of(entry.kind), ++totals_.acknowledged.Of(entry.kind);
    totals_.waiting_bytes -= entry.size;
    entries_.pop_front();
    if (acknowledged_ + 1 == position) last_progress_ = absl::Now();
  }
  if (entries_.empty()) emptied_.SignalAll();
}

uint64_t SendQueue::acknowledged() const {
  absl::MutexLock lock(mu_);
  return acknowledged_;
}

bool SendQueue::WaitUntilEmpty(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  absl::MutexLock lock(mu_);
  AppendGaps();
  urgent_ = true;
  readable_.Signal();
  while (!entries_.empty() && !emptied_.WaitWithDeadline(&mu_, deadline)) {
  }
  return entries_.empty();
}

absl::Duration SendQueue::Silence() const {
  absl::MutexLock lock(mu_);
  return entries_.empty() ? absl::ZeroDuration() : absl::Now() - last_progress_;
}

SendQueue::Totals SendQueue::totals() const {
  absl::MutexLock lock(mu_);
  return totals_;
}

}  // namespace probe
