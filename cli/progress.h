// Shows on standard error how far a long command has come.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace probe {

// Rewrites one line on a terminal, and prints a line now and then anywhere else.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_ && terminal_) std::fputs("\r\033[K", stderr);
  }

  void Show(std::string_view line) {
    if (absl::Now() < next_) return;
    next_ = absl::Now() + (terminal_ ? absl::Milliseconds(100) : absl::Seconds(10));
    shown_ = true;
    absl::FPrintF(stderr, "%sprobe: %s%s", terminal_ ? "\r\033[K" : "", line,
                  terminal_ ? "" : "\n");
  }

 private:
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  absl::Time next_ = absl::Now() + absl::Seconds(terminal_ ? 0 : 2);
  bool shown_ = false;
};

}  // namespace probe
