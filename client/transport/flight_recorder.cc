#include "client/transport/flight_recorder.h"

#include "absl/container/flat_hash_map.h"
#include "client/transport/flat_call.h"

namespace probe {
namespace {

int64_t Footprint(const SendQueue::Entry& entry) { return BlockPool::Footprint(entry.size); }

}  // namespace

FlightRecorder::FlightRecorder(SendQueue& queue, int64_t max_bytes)
    : queue_(queue),
      max_bytes_(max_bytes),
      // A call then relies on no chunk more than a quarter of the ring behind it, so the latest
      // three quarters are always whole.
      snapshotter_(queue, {.push = [this](SendQueue::Entry entry) { Hold(std::move(entry)); },
                           .forget_after_bytes = max_bytes / 8}) {}

void FlightRecorder::Hold(SendQueue::Entry entry) {
  absl::MutexLock lock(mu_);
  bytes_ += Footprint(entry);
  held_.push_back(std::move(entry));
  for (; bytes_ > max_bytes_; held_.pop_front()) bytes_ -= Footprint(held_.front());
}

bool FlightRecorder::Reclaim() {
  absl::MutexLock lock(mu_);
  if (held_.empty()) return false;
  bytes_ -= Footprint(held_.front());
  held_.pop_front();
  // New calls must not rely on what goes now.
  if (bytes_ < max_bytes_ / 2) snapshotter_.ForgetAll();
  return true;
}

uint64_t FlightRecorder::Send(void (*on_call)(uint64_t step)) {
  std::deque<SendQueue::Entry> held;
  int64_t bytes_to_end = 0;
  {
    absl::MutexLock lock(mu_);
    held.swap(held_);
    bytes_to_end = std::exchange(bytes_, 0);
  }
  snapshotter_.ForgetAll();
  // An entry is null once it has been sent.
  absl::flat_hash_map<Digest, SendQueue::Entry*> chunks;
  for (SendQueue::Entry& entry : held) {
    if (entry.kind == SendQueue::Entry::Kind::kChunk) chunks[entry.digest] = &entry;
  }
  uint64_t calls = 0;
  for (SendQueue::Entry& entry : held) {
    bytes_to_end -= Footprint(entry);
    if (entry.kind == SendQueue::Entry::Kind::kChunk) continue;
    if (!AllDigests(entry.bytes.get(), [&](const Digest& d) { return chunks.contains(d); })) {
      if (bytes_to_end < max_bytes_ / 4) queue_.CountGap(v1::Gap::REASON_QUEUE_FULL, entry.step);
      continue;
    }
    AllDigests(entry.bytes.get(), [&](const Digest& digest) {
      if (auto* chunk = std::exchange(chunks[digest], nullptr)) queue_.Push(std::move(*chunk));
      return true;
    });
    if (on_call != nullptr) on_call(entry.step);
    queue_.Push(std::move(entry));
    ++calls;
  }
  return calls;
}

bool FlightRecorder::Release(const probe_call& call) {
  std::vector<Digest> digests;
  absl::flat_hash_map<Digest, SendQueue::Entry> chunks;
  AllDigests(reinterpret_cast<const char*>(&call), [&](const Digest& digest) {
    digests.push_back(digest);
    chunks.try_emplace(digest);
    return true;
  });
  size_t missing = chunks.size();
  {
    absl::MutexLock lock(mu_);
    for (auto entry = held_.rbegin(); entry != held_.rend() && missing > 0; ++entry) {
      const auto wanted = chunks.find(entry->digest);
      if (wanted == chunks.end() || wanted->second.bytes != nullptr) continue;
      wanted->second = *entry;
      --missing;
    }
  }
  if (missing > 0) return false;
  // A folder wants a chunk as many times as it is named.
  for (const Digest& digest : digests) queue_.Push(chunks[digest]);
  return true;
}

}  // namespace probe
