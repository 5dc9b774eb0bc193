#include "cli/commands/check/job_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <set>
#include <sstream>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/base/files.h"

namespace probe {
namespace {

constexpr std::array kEndings = {SIGINT, SIGTERM, SIGHUP};
constexpr absl::Duration kLookInterval = absl::Milliseconds(20);
// A terminal sends Ctrl-C to the job too. Only if the job goes on is it taken not to have had it.
constexpr absl::Duration kInterruptGrace = absl::Seconds(3);
// A rank needs up to 20 s after SIGTERM to save its calls, and other processes end at once.
constexpr absl::Duration kOrphanGrace = absl::Seconds(20);

std::atomic<int> endings_received = 0, last_ending = 0;
std::atomic<bool> from_terminal = false;

// Counts the signals that would end this process, for as long as it lives.
class EndingCounter {
 public:
  EndingCounter() {
    struct sigaction counting = {};
    counting.sa_flags = SA_SIGINFO | SA_RESTART;
    counting.sa_sigaction = [](int signal, siginfo_t* info, void*) {
      last_ending = signal;
      from_terminal = info->si_code == SI_KERNEL;
      ++endings_received;
    };
    for (size_t i = 0; i < kEndings.size(); ++i) {
      sigaction(kEndings[i], nullptr, &before_[i]);
      // Under nohup, a hang-up stays ignored, also in the job.
      if (before_[i].sa_handler != SIG_IGN) sigaction(kEndings[i], &counting, nullptr);
    }
  }
  ~EndingCounter() {
    for (size_t i = 0; i < kEndings.size(); ++i) sigaction(kEndings[i], &before_[i], nullptr);
  }

 private:
  std::array<struct sigaction, kEndings.size()> before_{};
};

std::set<pid_t> ChildrenOfThisProcess() {
  std::set<pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    pid_t pid = 0, parent = 0;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &pid)) continue;
    const std::string stat = ReadFile(entry.path() / "stat").value_or("");
    std::string state;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
    if (parent == getpid()) children.insert(pid);
  }
  return children;
}

// The job's processes whose parents have ended, which the kernel hands to this one.
class Orphans {
 public:
  Orphans() : others_(ChildrenOfThisProcess()) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

  // Reaps those that have ended, and returns the rest.
  std::set<pid_t> Living(pid_t job = 0) const {
    std::set<pid_t> living = ChildrenOfThisProcess();
    std::erase_if(living, [&](pid_t pid) {
      return pid == job || others_.contains(pid) || waitpid(pid, nullptr, WNOHANG) != 0;
    });
    return living;
  }

  void End() const {
    const absl::Time deadline = absl::Now() + kOrphanGrace;
    std::set<pid_t> asked;
    // A process that is stuck in a driver may outlive even SIGKILL.
    for (std::set<pid_t> left = Living(); !left.empty() && absl::Now() < deadline + kOrphanGrace;
         left = Living()) {
      const bool kills = absl::Now() > deadline || endings_received > 1;
      for (const pid_t pid : left) {
        if (kills || asked.insert(pid).second) kill(pid, kills ? SIGKILL : SIGTERM);
      }
      absl::SleepFor(kLookInterval);
    }
  }

 private:
  const std::set<pid_t> others_;
};

}  // namespace

absl::StatusOr<std::string> RunJobProcess(const ChildProcess::Options& options,
                                          absl::FunctionRef<void()> tick,
                                          absl::FunctionRef<bool()> still_trains) {
  const EndingCounter counter;
  const Orphans orphans;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<ChildProcess> job, ChildProcess::Start(options));
  std::optional<absl::Time> pass_on_at;
  for (absl::Time ticked = absl::Now(); job->Running() && endings_received < 2;
       absl::SleepFor(kLookInterval)) {
    const absl::Time now = absl::Now();
    if (endings_received > 0 && !pass_on_at) {
      pass_on_at = last_ending != SIGINT ? now
                   : from_terminal       ? absl::InfiniteFuture()
                                         : now + kInterruptGrace;
    }
    if (pass_on_at && now >= *pass_on_at) {
      kill(job->pid(), last_ending);
      pass_on_at = absl::InfiniteFuture();
    }
    if (now - ticked < absl::Seconds(1)) continue;
    ticked = now;
    orphans.Living(job->pid());
    tick();
  }
  std::string ending = job->Kill();
  const bool cut_short = still_trains();
  orphans.End();
  if (endings_received > 0) return "was interrupted";
  if (!job->Succeeded()) return ending;
  return cut_short ? "ended while a process of it was still training in the background" : "";
}

}  // namespace probe
