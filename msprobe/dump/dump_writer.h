// Writes one rank's calls as msprobe's dump folder. docs/dumps.md describes the files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/record/content.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Not thread-safe. It holds the JSON of the two latest steps, and no tensor. Before it writes
// anything, it moves aside what other jobs have left under the root.
class DumpWriter {
 public:
  struct Options {
    std::filesystem::path root;
    uint32_t rank = 0;
    // Its task, level and `unranked` decide which files there are, and where.
    v1::Environment environment;
    // The stack that ends at a frame, innermost first, with the text of its names.
    std::function<absl::StatusOr<std::vector<v1::Frame>>(uint32_t frame)> read_stack;
    // Is told where the folders that an earlier job had left under `root` are now. May be null.
    std::function<void(const std::filesystem::path&)> on_set_aside;
  };

  explicit DumpWriter(Options options);
  ~DumpWriter();

  // Whether Add would write anything of the call.
  bool Wants(const v1::Call& call) const;

  // Moves aside what other jobs have left, without waiting for the first write.
  absl::Status Claim();

  // Makes the step's files exist from the next Flush, even if it gets no call. A step that has
  // been let go begins afresh.
  absl::Status Open(uint64_t step);

  // Takes a valid call with the text of its names, and writes its tensor files at once. Calls may
  // come out of order, and are listed by sequence. One that comes after its step has been let go is
  // FailedPrecondition. Any error loses that call alone, and is noted in dump_error_info.log.
  absl::Status Add(const v1::Call& call, ChunkSource chunks);
  absl::Status Add(const v1::Gap& gap);

  // Rewrites the JSON files of the steps that have changed.
  absl::Status Flush();

  // Flushes, and marks the dump as written to its end. Without this it reads as cut off. A dump
  // that has a shortfall and no step gets an empty one to hold it: the first that is missing.
  absl::Status Finish(const v1::Shortfall& shortfall);

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace probe
