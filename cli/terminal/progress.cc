#include "cli/terminal/progress.h"

#include <unistd.h>

#include "absl/time/clock.h"
#include "cli/terminal/output.h"
#include "cli/terminal/streams.h"

namespace probe {

Progress::Progress(std::string_view line, Elsewhere elsewhere) : line_(line) {
  const bool terminal = IsTerminal(STDERR_FILENO);
  if (terminal || elsewhere == Elsewhere::kLineNowAndThen) {
    ticker_ = std::thread([this, terminal] { Tick(terminal); });
  }
}

Progress::~Progress() {
  {
    absl::MutexLock lock(mu_);
    ended_ = true;
  }
  if (ticker_.joinable()) ticker_.join();
}

void Progress::Show(std::string_view line) {
  absl::MutexLock lock(mu_);
  line_ = line;
}

void Progress::Tick(bool terminal) {
  const absl::Time start = absl::Now();
  absl::Duration wait = terminal ? absl::Milliseconds(500) : absl::Seconds(2);
  absl::MutexLock lock(mu_);
  while (!mu_.AwaitWithTimeout(absl::Condition(&ended_), wait)) {
    if (line_.empty()) continue;
    wait = terminal ? absl::Milliseconds(200) : absl::Seconds(10);
    if (terminal) {
      ShowPassingLine(absl::StrCat("probe: ", Printable(line_), " (",
                                   absl::ToInt64Seconds(absl::Now() - start), " s)"));
    } else {
      Note(line_);
    }
  }
  if (terminal) ShowPassingLine("");
}

}  // namespace probe
