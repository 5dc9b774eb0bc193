#include "server/replay/supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/log.h"

namespace probe {
namespace {

// So that a worker that cannot start does not spin.
constexpr absl::Duration kLeastBetweenStarts = absl::Seconds(1);

std::string DescribeExit(int status) {
  if (!WIFSIGNALED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGALRM) return "ran out of time on one call";
  return absl::StrCat("died of signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
}

}  // namespace

Supervisor::Supervisor(Options options)
    : options_(std::move(options)), thread_([this] { Run(); }) {}

Supervisor::~Supervisor() {
  stopping_.Notify();
  thread_.join();
}

std::string Supervisor::last_exit() const {
  absl::MutexLock lock(mu_);
  return last_exit_;
}

void Supervisor::NoteExit(const std::string& how) {
  absl::MutexLock lock(mu_);
  last_exit_ = how;
}

void Supervisor::Run() {
  std::vector<Worker> workers;
  do {
    workers.resize(all_ ? options_.workers : 1);
    for (Worker& worker : workers) Tend(worker);
  } while (!stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(100)));
  for (const Worker& worker : workers) {
    if (worker.pid != 0 && kill(worker.pid, SIGKILL) == 0) waitpid(worker.pid, nullptr, 0);
  }
}

void Supervisor::Tend(Worker& worker) {
  if (int status = 0; worker.pid != 0 && waitpid(worker.pid, &status, WNOHANG) == worker.pid) {
    worker.pid = 0;
    refused_ = WIFEXITED(status) && WEXITSTATUS(status) == kWorkerCouldNotStart;
    NoteExit(DescribeExit(status));
    // A worker that exits has said why itself.
    if (WIFSIGNALED(status)) Log("a replay worker ", DescribeExit(status), "; starting another");
  }
  if (!all_ && !last_exit().empty()) return;
  if (worker.pid != 0 || absl::Now() - worker.started < kLeastBetweenStarts) return;
  worker.started = absl::Now();
  if (const absl::Status status = Start(worker); !status.ok()) {
    Log(status.message());
    refused_ = true;
    NoteExit("could not be started");
  }
}

absl::Status Supervisor::Start(Worker& worker) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sockets.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a socket for a replay worker");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], kWorkerSocket);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // The server blocks its signals, and Ctrl-C is for it alone.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  std::vector<std::string> words = options_.command;
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  close(sockets[1]);
  if (error != 0) {
    close(sockets[0]);
    return absl::ErrnoToStatus(error, "cannot start the replay worker " + words[0]);
  }
  worker.pid = pid;
  options_.serve(sockets[0]);
  return absl::OkStatus();
}

}  // namespace probe
