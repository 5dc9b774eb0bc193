// One Python process that runs a dump's APIs under capture: `python -m probe._check`, which
// describes what the two say to each other.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/commands/check/tasks.h"
#include "common/base/child_process.h"

namespace probe {

struct TaskOutcome {
  // Neither half was run. `why` is as Rerun.skipped.
  static TaskOutcome Skipped(const std::string& why);

  v1::Rerun forward;
  v1::Rerun backward;
  // What ran and gets a verdict, with the text of its names.
  std::vector<v1::Call> calls;
  std::vector<v1::Gap> gaps;
};

// Not thread-safe.
class Runner {
 public:
  struct Options {
    std::string python;
    std::vector<std::string> flags;  // Of probe._check.
    std::filesystem::path scratch;
    std::string name;  // Unlike any other runner's.
    int call_seconds = 0;
  };

  // `pass_on` gets the bytes of the calls' tensors as they arrive, which is before the calls do.
  Runner(Options options, std::function<void(v1::Chunk)> pass_on)
      : options_(std::move(options)), pass_on_(std::move(pass_on)) {}
  ~Runner() { Stop(); }

  // Starts the process if there is none, and returns where it runs.
  absl::StatusOr<v1::Environment> Start();

  // A task that crashes or hangs the process is skipped for that reason, and the next gets a new
  // one. An error means that no process can be started.
  absl::StatusOr<TaskOutcome> Run(const DumpFolder& folder, const CheckTask& task,
                                  ProblemSink problem);

 private:
  bool Send(std::string_view bytes) const;
  bool SendRecord(const DumpFolder& folder, const DumpRecord* record, ProblemSink problem) const;
  // These two return false if the process has gone, or if `deadline` has passed.
  bool ReceiveBytes(char* out, size_t size, absl::Time deadline) const;
  bool ReceiveFrame(char& kind, std::string& payload, absl::Time deadline) const;
  // Takes frames until an answer comes, and returns that. An error says what became of the process,
  // which is then gone.
  absl::StatusOr<Json> Receive(int seconds, TaskOutcome& outcome);
  void Stop();

  const Options options_;
  const std::function<void(v1::Chunk)> pass_on_;
  v1::Environment environment_;
  int socket_ = -1;
  std::unique_ptr<ChildProcess> process_;
};

}  // namespace probe
