// Shows on standard error how far a long command has come.
#pragma once

#include <string>
#include <string_view>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace probe {

// On a terminal it keeps one line, with the time taken, from half a second on. That line moves
// even while the command waits for an answer, and goes when this does. Thread-safe.
class Progress {
 public:
  // What it does when standard error is a pipe or a file.
  enum class Elsewhere { kSilent, kLineNowAndThen };

  explicit Progress(std::string_view line = "", Elsewhere elsewhere = Elsewhere::kSilent);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Replaces the line. Nothing is shown while it is empty.
  void Show(std::string_view line) ABSL_LOCKS_EXCLUDED(mu_);

 private:
  void Tick(bool terminal) ABSL_LOCKS_EXCLUDED(mu_);

  absl::Mutex mu_;
  std::string line_ ABSL_GUARDED_BY(mu_);
  bool ended_ ABSL_GUARDED_BY(mu_) = false;
  std::thread ticker_;
};

}  // namespace probe
