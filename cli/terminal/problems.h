// Reports what a command had to leave out, without letting thousands of lines bury the rest.
#pragma once

#include <atomic>
#include <string_view>

#include "cli/terminal/output.h"
#include "common/base/text.h"

namespace probe {

// Thread-safe.
class Problems {
 public:
  void operator()(std::string_view line) {
    if (++count_ <= kShown) Note(line);
  }

  // Says how many were not shown, and returns how many there were.
  uint64_t Finish() const {
    if (count_ > kShown) Note("... and ", Counted(count_ - kShown, "more problem"));
    return count_;
  }

 private:
  static constexpr uint64_t kShown = 20;
  std::atomic<uint64_t> count_ = 0;
};

}  // namespace probe
