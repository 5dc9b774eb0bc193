// A ChildProcess runs another program, which never outlives this one.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace probe {

// Where `probe` itself is, and so probe-server.
std::filesystem::path ProgramFolder();

// For exec. Borrows the words.
std::vector<char*> ArgumentVector(const std::vector<std::string>& command);

// Not thread-safe.
class ChildProcess {
 public:
  struct Options {
    std::vector<std::string> command;
    // Replaced by the program's standard output and error. The program then gets a process group
    // of its own, and so no Ctrl-C. With no log it shares this one's terminal.
    std::filesystem::path log;
    // Becomes its standard input, whose end must make it exit. With none, the program is instead
    // sent SIGTERM if the thread that started it ends.
    int input = -1;
    // Without a log: its standard output goes to standard error.
    bool keeps_output_clear = false;
    // "NAME=value", in place of this process's variables of those names.
    std::vector<std::string> variables;
  };

  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(const Options& options);
  // Sends SIGTERM, and waits.
  ~ChildProcess();

  bool Running();
  // 0 once it has ended.
  pid_t pid() const { return pid_; }
  // Whether it has exited with status 0.
  bool Succeeded() { return !Running() && status_ == 0; }
  // Kills it unless it ends within `grace`, and says how it ended: "exited with status 1".
  std::string Kill(absl::Duration grace = absl::ZeroDuration());
  // The last line that it printed.
  std::string LastWords() const;

 private:
  ChildProcess(pid_t pid, std::filesystem::path log) : pid_(pid), log_(std::move(log)) {}
  void End(int signal);

  pid_t pid_;  // 0 once it has ended.
  int status_ = 0;
  const std::filesystem::path log_;
};

}  // namespace probe
