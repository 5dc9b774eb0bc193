// Moves one stream's batches into the store.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/arena.h"
#include "server/store/writer.h"

namespace probe {

// A request and the memory that it lies in.
struct Received {
  std::unique_ptr<google::protobuf::Arena> arena = std::make_unique<google::protobuf::Arena>(
      google::protobuf::ArenaOptions{.start_block_size = 16 << 10, .max_block_size = 64 << 10});
  v1::UploadRequest* request = google::protobuf::Arena::Create<v1::UploadRequest>(arena.get());
};

// Chunks go to their file at once. The calls that follow them must wait until that is synced, so
// several batches gather for one sync. Not thread-safe.
class Intake {
 public:
  // `writer` must outlive this. The stream's chunks heal damaged ones within `reach`.
  Intake(StoreWriter& writer, const AttemptKey& key, StoreWriter::Reach reach)
      : writer_(writer), key_(key), reach_(reach) {}

  // Takes a valid batch, and stores what has gathered if that is due. The more `streams` there are,
  // the less each may gather.
  absl::Status Take(Received received, size_t streams);
  // Stores what has gathered. After an error, the batch at fault and those after it are dropped.
  absl::Status Store();

 private:
  StoreWriter& writer_;
  const AttemptKey key_;
  const StoreWriter::Reach reach_;
  std::shared_ptr<ChunkFile> file_;  // Null until the first chunk.
  std::vector<Received> gathered_;
  std::string digests_;  // Of the chunks that have gathered.
  size_t chunk_bytes_ = 0;
  size_t record_bytes_ = 0;
  absl::Time oldest_;
};

}  // namespace probe
