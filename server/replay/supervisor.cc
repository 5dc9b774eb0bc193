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
#include "server/replay/memory.h"

namespace probe {
namespace {

// So that a worker that cannot start does not spin.
constexpr absl::Duration kLeastBetweenStarts = absl::Seconds(1);
constexpr absl::Duration kTick = absl::Milliseconds(50);
constexpr absl::Duration kLongestDeath = absl::Seconds(3);

WorkerEnding DescribeExit(int status, bool memory_ran_out) {
  if (!WIFSIGNALED(status)) {
    // With this status it has found its device broken, between two calls.
    return {WEXITSTATUS(status) != kWorkerCouldNotStart,
            absl::StrCat("exited with status ", WEXITSTATUS(status))};
  }
  const int signal = WTERMSIG(status);
  if (signal == SIGKILL && memory_ran_out) {
    return {true, "ran out of memory, and the system killed it"};
  }
  const bool sent = signal == SIGKILL || signal == SIGTERM || signal == SIGINT ||
                    signal == SIGHUP || signal == SIGQUIT;
  return {!sent, absl::StrCat(sent ? "was killed by" : "crashed with", " signal ", signal, " (",
                              strsignal(signal), ")")};
}

// It is left for waitpid, so that its id is not yet free for another process.
bool HasEnded(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid == pid;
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

absl::Duration Supervisor::failing_for() const {
  absl::MutexLock lock(mu_);
  return failing_for_;
}

void Supervisor::NoteStarts(bool failed, bool running) {
  absl::MutexLock lock(mu_);
  if (running) {
    failing_since_.reset();
    failing_for_ = absl::ZeroDuration();
  } else if (failed) {
    if (!failing_since_) failing_since_ = absl::Now();
    failing_for_ = absl::Now() - *failing_since_;
  }
}

void Supervisor::Run() {
  std::vector<Worker> workers;
  int64_t latest_kills = OutOfMemoryKills();
  absl::Time counted = absl::Now();
  memory_kills_ = latest_kills;
  do {
    workers.resize(all_ ? options_.workers : 1);
    bool failed = false, running = false;
    for (Worker& worker : workers) {
      const std::shared_ptr<const WorkerWatch> watch = worker.pid != 0 ? worker.watch : nullptr;
      failed |= !Tend(worker);
      running |= watch != nullptr && watch->ready();
    }
    NoteStarts(failed, running);
    // A large process takes a while to die, so the count to compare with is some seconds old.
    if (absl::Now() - counted < kLongestDeath) continue;
    memory_kills_ = std::exchange(latest_kills, OutOfMemoryKills());
    counted = absl::Now();
  } while (!stopping_.WaitForNotificationWithTimeout(kTick));
  for (const Worker& worker : workers) {
    if (worker.pid == 0) continue;
    if (kill(-worker.pid, SIGKILL) == 0) waitpid(worker.pid, nullptr, 0);
    worker.watch->End({});
  }
}

void Supervisor::Enforce(Worker& worker) const {
  if (worker.stopped) return;
  if (!worker.watch->ready() && absl::Now() - worker.started > options_.start_time) {
    worker.stopped = {false, "was not ready after " + absl::FormatDuration(options_.start_time)};
  } else if (worker.watch->BusyFor(options_.call_time)) {
    worker.stopped = {true, absl::StrCat("ran out of time: --call-seconds is ",
                                         absl::ToInt64Seconds(options_.call_time))};
  } else if (worker.watch->busy() && worker.watch->GrownBytes() > options_.call_bytes) {
    worker.stopped = {true,
                      absl::StrCat("ran out of memory: --call-mib is ", options_.call_bytes >> 20)};
  }
  if (worker.stopped) kill(-worker.pid, SIGKILL);
}

void Supervisor::Bury(Worker& worker) {
  kill(-worker.pid, SIGKILL);  // A child that it left would keep its socket open.
  int status = 0;
  waitpid(std::exchange(worker.pid, 0), &status, 0);
  const WorkerEnding ending =
      std::exchange(worker.stopped, std::nullopt)
          .value_or(DescribeExit(status, OutOfMemoryKills() > memory_kills_));
  refused_ = WIFEXITED(status) && WEXITSTATUS(status) == kWorkerCouldNotStart;
  NoteExit(ending.how);
  worker.watch->End(ending);
  // One that could not start has said why itself.
  if (!refused_)
    LogEvent(Level::kWarning, "worker_ended",
             absl::StrCat("a replay worker ", ending.how, "; starting another"));
}

bool Supervisor::Tend(Worker& worker) {
  if (worker.pid != 0 && HasEnded(worker.pid)) {
    Bury(worker);
    return worker.watch->ready();
  }
  if (worker.pid != 0) {
    Enforce(worker);
    return true;
  }
  if (!all_ && !last_exit().empty()) return true;
  if (absl::Now() - worker.started < kLeastBetweenStarts) return true;
  worker.started = absl::Now();
  const absl::Status status = Start(worker);
  if (!status.ok()) {
    LogEvent(Level::kError, "worker_problem", status.message());
    refused_ = true;
    NoteExit("could not be started");
  }
  return status.ok();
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
  words.push_back(absl::StrCat("--serial=", ++serial_));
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
  worker.watch = std::make_shared<WorkerWatch>(pid);
  options_.serve(sockets[0], serial_, worker.watch);
  return absl::OkStatus();
}

}  // namespace probe
