#include "client/capture/pinned_ring.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include "client/capture/own_work.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

constexpr int64_t kAlignment = 64;
// A batch is ended at this size, so that the host can read one while the device copies the next.
constexpr int64_t kBatchBytes = PinnedRing::kBytes / 16;

int64_t RoundUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

c10::Storage AllocateRing() {
  const at::TensorOptions bytes = at::TensorOptions(at::kByte).device(c10::kCPU);
  try {
    return at::empty({PinnedRing::kBytes}, bytes.pinned_memory(true)).storage();
  } catch (const c10::Error&) {
    // The device cannot pin memory. Copies then block, and are as correct.
    return at::empty({PinnedRing::kBytes}, bytes).storage();
  }
}

}  // namespace

PinnedRing& PinnedRing::Get() {
  static auto* const ring = new PinnedRing;
  return *ring;
}

std::optional<PinnedRing::Ticket> PinnedRing::TryCopy(const at::Tensor& piece, c10::Stream stream,
                                                      const Reader& reader) {
  const int64_t size = RoundUp(static_cast<int64_t>(piece.nbytes()), kAlignment);
  const OwnWork own;
  const std::lock_guard lock(mutex_);
  if (!memory_) memory_ = AllocateRing();
  if (batches_.empty()) end_ = 0;
  // A copy does not straddle the end of the memory.
  const int64_t begin = end_ % kBytes + size > kBytes ? RoundUp(end_, kBytes) : end_;
  if (!batches_.empty() && begin + size - batches_.front().begin > kBytes) return std::nullopt;

  if (!batches_.empty() && batches_.back().stream != stream) MarkNewest();
  if (batches_.empty() || batches_.back().event)
    batches_.push_back({++last_ticket_, stream, begin});
  Batch& batch = batches_.back();
  end_ = begin + size;
  const auto host = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(memory_), c10::DispatchKeySet(c10::DispatchKey::CPU), piece.dtype());
  host.unsafeGetTensorImpl()->set_sizes_contiguous(piece.sizes());
  host.unsafeGetTensorImpl()->set_storage_offset(begin % kBytes / piece.element_size());
  // The stream's order makes this copy see the tensor as it is now.
  host.copy_(piece, /*non_blocking=*/true);
  batch.copies.push_back({host, reader});
  if (end_ - batch.begin >= kBatchBytes) MarkNewest();
  return batch.ticket;
}

void PinnedRing::MarkNewest() {
  if (batches_.empty() || batches_.back().event) return;
  Batch& batch = batches_.back();
  batch.event.emplace(batch.stream.device_type()).record(batch.stream);
}

void PinnedRing::Mark() {
  const std::lock_guard lock(mutex_);
  MarkNewest();
}

bool PinnedRing::ReadFront(bool wait) {
  Batch& batch = batches_.front();
  if (IsRecordingGraph(batch.stream.device())) return false;
  // A device that has failed would otherwise leave the ring full for good.
  auto drop = c10::make_scope_exit([this] { batches_.pop_front(); });
  if (!batch.event) MarkNewest();
  if (!batch.event->query()) {
    if (!wait) return drop.release(), false;
    batch.event->synchronize();
  }
  for (const Copy& copy : batch.copies) copy.reader(copy.host);
  return true;
}

bool PinnedRing::ReadThrough(Ticket ticket, bool wait) {
  const std::lock_guard lock(mutex_);
  while (!batches_.empty() && batches_.front().ticket <= ticket) {
    if (!ReadFront(wait)) return false;
  }
  return true;
}

bool PinnedRing::ReadOldest() {
  const std::lock_guard lock(mutex_);
  return batches_.empty() || ReadFront(/*wait=*/true);
}

}  // namespace probe::capture
