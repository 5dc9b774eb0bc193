// A worker's way to the bytes of one job's tensors.
#pragma once

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "probe/v1/replay.grpc.pb.h"

namespace probe {

// Reads them from the run's file, so that the system's page cache serves all workers at once, and
// asks the server for any that the job does not place. Not thread-safe.
class JobTensors {
 public:
  // Both arguments must outlive this.
  JobTensors(v1::ReplayService::Stub& stub, const v1::Job& job);
  JobTensors(const JobTensors&) = delete;
  JobTensors& operator=(const JobTensors&) = delete;
  ~JobTensors();

  // Writes the bytes of a valid `content` to `out`.
  absl::Status Read(const v1::Content& content, char* out);

 private:
  bool ReadPlaced(const v1::Content& content, char* out);

  v1::ReplayService::Stub& stub_;
  const v1::Job& job_;
  absl::flat_hash_map<std::string_view, uint64_t> offsets_;  // By digest.
  const int file_;
};

}  // namespace probe
