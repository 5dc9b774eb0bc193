// One Python process that runs a dump's APIs under capture: `python -m probe._check`, which
// describes what the two say to each other.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "cli/commands/check/relay.h"
#include "cli/commands/check/tasks.h"
#include "common/base/child_process.h"

namespace probe {

struct TaskOutcome {
  // Why that half was not run, as "kind: detail"; empty if it was, or if there is none.
  std::string forward_skipped;
  std::string backward_skipped;
  // Some input was made up from its statistics.
  bool generated = false;
  // For how many of its halves the dump's own results were compared.
  int compared = 0;
  // And for how many they were not, because of a DTensor.
  int distributed = 0;
  Relay::Received captured;
};

// Not thread-safe.
class Runner {
 public:
  struct Options {
    std::string python;
    std::vector<std::string> flags;  // Of probe._check.
    std::filesystem::path scratch;
    std::string tls_path;
    std::string name;  // Unlike any other runner's.
    int call_seconds = 0;
  };

  // Borrows `relay`.
  Runner(Options options, Relay& relay) : options_(std::move(options)), relay_(relay) {}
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
  // An error says what became of the process, which is then gone.
  absl::StatusOr<Json> Receive(int seconds);
  void Stop();

  const Options options_;
  Relay& relay_;
  int starts_ = 0;
  std::string client_;  // The process's name at the relay.
  int socket_ = -1;
  std::unique_ptr<ChildProcess> process_;
};

}  // namespace probe
