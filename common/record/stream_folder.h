// The names of the files in a spool or a shared folder. Any number of attempts may share one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// Names the files of one attempt. Each is a stream file that begins with the attempt's hello.
class StreamNames {
 public:
  StreamNames(const std::filesystem::path& folder, const v1::Hello& hello);

  // Holds the entries from `position` on, and all the definitions that they use. One that is
  // `ready` is whole and synced, and the server's to take; any other is still its writer's.
  std::filesystem::path Part(uint64_t position, bool ready) const;
  // Holds how many calls the attempt has made. Its writer locks it for as long as it lives.
  std::filesystem::path Tally() const;

 private:
  std::string stem_;
};

struct StreamPart {
  std::filesystem::path path;
  uint64_t position = 0;
  bool ready = false;
};

struct StreamFiles {
  std::vector<StreamPart> parts;  // By position.
  std::filesystem::path tally;    // Empty if there is none.
};

// One item for each attempt. Whatever else lies in `folder` is passed over, links too.
absl::StatusOr<std::vector<StreamFiles>> ListStreams(const std::filesystem::path& folder);

// Gives a file that could not be taken whole a name that ListStreams passes over, and returns it.
absl::StatusOr<std::filesystem::path> SetAside(const std::filesystem::path& path);

// The lock goes when this process closes any descriptor of the file. A forked child does not share
// it. Where the file system has no locks, nothing is ever locked.
void LockTally(int descriptor);
bool IsLocked(const std::filesystem::path& tally);

}  // namespace probe
