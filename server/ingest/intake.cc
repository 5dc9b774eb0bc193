#include "server/ingest/intake.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace probe {
namespace {

constexpr size_t kMostChunkBytes = 64 << 20;
constexpr size_t kMostRecordBytes = 4 << 20;
constexpr size_t kMostRecordBytesOfAll = 32 << 20;
constexpr absl::Duration kLongestWait = absl::Milliseconds(500);

}  // namespace

absl::Status Intake::Take(Received received, size_t streams) {
  std::vector<v1::Chunk*> chunks;
  for (v1::Entry& entry : *received.request->mutable_batch()->mutable_entries()) {
    if (entry.has_chunk()) chunks.push_back(entry.mutable_chunk());
  }
  if (!chunks.empty()) {
    if (file_ == nullptr) {
      ABSL_ASSIGN_OR_RETURN(file_, writer_.ChunkFileOf(key_.run));
    }
    ABSL_RETURN_IF_ERROR(file_->Put(chunks));
  }
  for (v1::Chunk* chunk : chunks) {
    chunk_bytes_ += chunk->data().size();
    digests_ += chunk->digest();
    chunk->clear_data();
  }
  if (gathered_.empty()) oldest_ = absl::Now();
  // Long texts lie outside the arena.
  if (chunk_bytes_ > 0) {
    record_bytes_ += received.arena->SpaceAllocated() + received.request->ByteSizeLong();
  }
  gathered_.push_back(std::move(received));
  const bool due = chunk_bytes_ == 0 || chunk_bytes_ >= kMostChunkBytes ||
                   record_bytes_ >= std::min(kMostRecordBytes, kMostRecordBytesOfAll / streams) ||
                   absl::Now() - oldest_ >= kLongestWait;
  return due ? Store() : absl::OkStatus();
}

absl::Status Intake::Store() {
  const std::vector<Received> batches = std::exchange(gathered_, {});
  const std::string digests = std::exchange(digests_, {});
  record_bytes_ = 0;
  if (std::exchange(chunk_bytes_, 0) > 0) ABSL_RETURN_IF_ERROR(file_->Commit());
  writer_.HealFrom(key_.run, digests, reach_);
  for (const Received& received : batches) {
    ABSL_RETURN_IF_ERROR(writer_.Append(key_, *received.request->mutable_batch()));
  }
  return absl::OkStatus();
}

}  // namespace probe
