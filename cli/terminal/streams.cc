#include "cli/terminal/streams.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/base/text.h"

namespace probe {
namespace {

constinit absl::Mutex terminal_mutex(absl::kConstInit);
bool passing_line_shown ABSL_GUARDED_BY(terminal_mutex) = false;
int output_error ABSL_GUARDED_BY(terminal_mutex) = 0;

void ErasePassingLine() ABSL_EXCLUSIVE_LOCKS_REQUIRED(terminal_mutex) {
  if (std::exchange(passing_line_shown, false)) std::fputs("\r\033[K", stderr);
}

void NoteOutputError() ABSL_EXCLUSIVE_LOCKS_REQUIRED(terminal_mutex) {
  if (output_error != 0 || std::ferror(stdout) == 0) return;
  output_error = errno == 0 ? EIO : errno;
  if (output_error != EPIPE) return;
  // The signal may have been ignored, by a library or by whoever started this.
  std::signal(SIGPIPE, SIG_DFL);
  std::raise(SIGPIPE);
}

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

void WriteOutputLine(std::string_view line) {
  absl::MutexLock lock(terminal_mutex);
  ErasePassingLine();
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
  NoteOutputError();
}

void WriteErrorLine(std::string_view line) {
  absl::MutexLock lock(terminal_mutex);
  ErasePassingLine();
  std::fflush(stdout);
  NoteOutputError();
  std::fputs(absl::StrCat(line, "\n").c_str(), stderr);
}

absl::Status FlushOutput() {
  absl::MutexLock lock(terminal_mutex);
  std::fflush(stdout);
  NoteOutputError();
  return absl::ErrnoToStatus(output_error, "cannot write to standard output");
}

bool IsTerminal(int descriptor) { return isatty(descriptor) != 0 && Variable("TERM") != "dumb"; }

bool WantsColour() {
  static const bool wanted = IsTerminal(STDOUT_FILENO) && Variable("NO_COLOR").empty();
  return wanted;
}

void ShowPassingLine(std::string_view line) {
  // A line that wraps could not be taken back.
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1) {
    line = line.substr(0, size.ws_col - 1);
  }
  absl::MutexLock lock(terminal_mutex);
  ErasePassingLine();
  std::fputs(ValidUtf8(line).c_str(), stderr);
  passing_line_shown = !line.empty();
}

}  // namespace probe
