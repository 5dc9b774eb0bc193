#include "common/base/child_process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/files.h"

namespace probe {

namespace {

std::vector<std::string> EnvironmentWith(const std::vector<std::string>& variables) {
  std::vector<std::string> all = variables;
  for (char** own = environ; *own != nullptr; ++own) {
    const std::string_view entry = *own, name = entry.substr(0, entry.find('=') + 1);
    if (std::ranges::none_of(variables, [&](const std::string& v) { return v.starts_with(name); }))
      all.emplace_back(entry);
  }
  return all;
}

}  // namespace

std::filesystem::path ProgramFolder() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

std::vector<char*> ArgumentVector(const std::vector<std::string>& command) {
  std::vector<char*> arguments(command.size() + 1, nullptr);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());
  return arguments;
}

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(const Options& options) {
  const auto failure = [](const std::string& what) {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot " + what);
  };
  const bool logged = !options.log.empty();
  const int log = !logged
                      ? -1
                      : open(options.log.c_str(),
                             O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, kOwnerAndGroup);
  if (logged && log < 0) return failure("write " + options.log.string());
  const absl::Cleanup closer = [log] { close(log); };
  const std::vector<char*> arguments = ArgumentVector(options.command);
  const std::vector<std::string> variables = EnvironmentWith(options.variables);
  const std::vector<char*> environment = ArgumentVector(variables);
  const std::string not_run = absl::StrCat("cannot run ", options.command[0], "\n");
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return failure("start " + options.command[0]);
  if (pid > 0) return std::unique_ptr<ChildProcess>(new ChildProcess(pid, options.log));

  if (options.input >= 0) {
    dup2(options.input, STDIN_FILENO);
  } else {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  }
  if (logged) {
    setpgid(0, 0);
    dup2(log, STDERR_FILENO);
  }
  if (logged || options.keeps_output_clear) dup2(STDERR_FILENO, STDOUT_FILENO);
  if (getppid() == parent) execvpe(arguments[0], arguments.data(), environment.data());
  _exit(write(STDERR_FILENO, not_run.data(), not_run.size()) < 0 ? 126 : 127);
}

ChildProcess::~ChildProcess() { End(SIGTERM); }

void ChildProcess::End(int signal) {
  if (pid_ == 0) return;
  kill(pid_, signal);
  while (waitpid(pid_, &status_, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
}

bool ChildProcess::Running() {
  if (pid_ != 0 && waitpid(pid_, &status_, WNOHANG) != 0) pid_ = 0;
  return pid_ != 0;
}

std::string ChildProcess::Kill(absl::Duration grace) {
  for (const absl::Time deadline = absl::Now() + grace; Running() && absl::Now() < deadline;) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  End(SIGKILL);
  return WIFSIGNALED(status_) ? absl::StrCat("died of signal ", WTERMSIG(status_), " (",
                                             strsignal(WTERMSIG(status_)), ")")
                              : absl::StrCat("exited with status ", WEXITSTATUS(status_));
}

std::string ChildProcess::LastWords() const {
  const std::string log = ReadFile(log_).value_or("");
  const std::string_view text = absl::StripAsciiWhitespace(log);
  return std::string(text.substr(text.rfind('\n') + 1, 500));
}

}  // namespace probe
