// A worker's view of the store's chunks.
#pragma once

#include <list>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "probe/v1/replay.grpc.pb.h"

namespace probe {

// Keeps the most recently used chunks, since one call's output is usually the next one's input. Not
// thread-safe.
class ChunkCache {
 public:
  // `stub` must outlive this.
  ChunkCache(v1::ReplayService::Stub& stub, size_t max_bytes)
      : stub_(stub), max_bytes_(max_bytes) {}

  // Fetches the small tensors of many jobs at once. A failure is left for Read to report.
  void Prefetch(const v1::WorkResponse& jobs);

  // Writes the content's bytes to `out`.
  absl::Status Read(uint32_t run, const v1::Content& content, char* out);

 private:
  struct Entry {
    std::string key;
    std::string bytes;
  };

  const std::string* Find(uint32_t run, std::string_view digest);
  // Fetches those of the chunks that are not here.
  absl::Status Fetch(uint32_t run, std::string_view digests);

  v1::ReplayService::Stub& stub_;
  const size_t max_bytes_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // Most recent first.
  absl::flat_hash_map<std::string, std::list<Entry>::iterator> by_key_;
};

}  // namespace probe
