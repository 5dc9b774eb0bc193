// Keeps messages out of memory until they are asked for.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"

namespace probe::graph {

// The latest few MiB are in memory, and the rest in a file that has no name, in the temporary
// folder. Any number of threads may call Get while none calls Put.
class SpillFile {
 public:
  struct Spot {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  SpillFile() = default;
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();

  absl::StatusOr<Spot> Put(const google::protobuf::MessageLite& message);
  absl::Status Get(Spot spot, google::protobuf::MessageLite& message) const;

 private:
  absl::Status Spill();

  int file_ = -1;
  uint64_t spilled_ = 0;
  std::string latest_;
};

}  // namespace probe::graph
