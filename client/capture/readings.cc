#include "client/capture/readings.h"

#include <span>

#include <c10/util/hash.h>

#include "client/capture/session.h"

namespace probe::capture {
namespace {

// Beyond this, as in a foreach operator, searching would cost more than it saves.
constexpr size_t kMaxReadings = 16;

uint64_t SpreadOf(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return 0;
  uint64_t spread = 0;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    spread += c10::twang_mix64(c10::twang_mix64(tensor.sizes()[d]) + tensor.strides()[d]);
  }
  return spread;
}

}  // namespace

Readings& Readings::OfThisThread() {
  thread_local Readings readings;
  return readings;
}

void Readings::Clear() {
  while (used_ > 0) readings_[--used_].storage.reset();
}

void Readings::Begin(bool builtin) {
  Clear();
  const Session& session = Session::Get();
  open_ = builtin && session.plan().operators && session.settings().to_folder == 0;
}

void Readings::End() {
  Clear();
  open_ = false;
}

void Readings::Age() {
  for (Reading& reading : std::span(readings_.data(), used_)) reading.aged = true;
}

const Readings::Reading* Readings::Find(const at::Tensor& tensor) const {
  const c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
  for (size_t i = used_; i-- > 0;) {
    const Reading& reading = readings_[i];
    if (reading.storage._unsafe_get_target() == storage &&
        reading.offset == tensor.storage_offset() && reading.count == tensor.numel() &&
        reading.dtype == tensor.scalar_type() && reading.spread == SpreadOf(tensor)) {
      return &reading;
    }
  }
  return nullptr;
}

void Readings::Keep(const at::Tensor& tensor, const probe_statistics& statistics,
                    std::string_view reference) {
  if (!open_ || used_ == kMaxReadings) return;
  if (used_ == readings_.size()) readings_.emplace_back();
  Reading& reading = readings_[used_++];
  reading.storage = tensor.storage().getWeakStorageImpl();
  reading.offset = tensor.storage_offset();
  reading.count = tensor.numel();
  reading.spread = SpreadOf(tensor);
  reading.dtype = tensor.scalar_type();
  reading.statistics = statistics;
  reading.reference = reference;
  reading.aged = false;
}

void Readings::Forget(const at::Tensor& tensor) {
  if (used_ == 0) return;
  if (!tensor.has_storage()) return Clear();
  for (Reading& reading : std::span(readings_.data(), used_)) {
    if (reading.storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl()) {
      reading.storage.reset();
    }
  }
}

}  // namespace probe::capture
