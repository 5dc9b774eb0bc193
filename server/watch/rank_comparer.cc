#include "server/watch/rank_comparer.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "server/log.h"

namespace probe {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(200);
// Where each look is a question to every server.
constexpr absl::Duration kSlowPoll = absl::Seconds(1);
constexpr absl::Duration kLeastQuiet = absl::Seconds(2);
constexpr absl::Duration kRetry = absl::Seconds(10);
constexpr size_t kRememberedRuns = 16;

}  // namespace

RankComparer::~RankComparer() {
  stop_.Notify();
  thread_.join();
}

void RankComparer::Watch() {
  const absl::Duration poll = steps_.version() ? kPoll : kSlowPoll;
  std::optional<uint64_t> done_at;
  std::string problem;
  for (absl::Duration pause = poll; !stop_.WaitForNotificationWithTimeout(pause);) {
    const std::optional<uint64_t> version = steps_.version();
    if (version && done_at == version) continue;
    const absl::StatusOr<bool> done = CompareAll();
    if (done.value_or(false)) done_at = version;
    // A server that is away costs little to ask again.
    pause = done.ok() || absl::IsUnavailable(done.status()) ? poll : kRetry;
    const std::string message(done.status().message());
    if (std::exchange(problem, message) != message && !message.empty()) {
      LogSparingly(Level::kInfo, "note", "cannot compare ranks: " + message);
    }
  }
}

absl::StatusOr<bool> RankComparer::CompareAll() {
  bool all_done = true;
  absl::Status status;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Run> runs, steps_.Runs());
  for (const Run& run : runs) {
    if (stop_.HasBeenNotified()) break;
    const absl::StatusOr<std::vector<Due>> steps = steps_.List(run);
    const absl::StatusOr<bool> done =
        steps.ok() ? CompareSteps(run, *steps, /*patiently=*/true) : steps.status();
    // One run's trouble must not hold up the others, and its deletion is none.
    if (!absl::IsNotFound(done.status())) status.Update(done.status());
    all_done = all_done && done.value_or(false) && steps->size() < kListedSteps;
  }
  return status.ok() ? absl::StatusOr<bool>(all_done) : status;
}

absl::Status RankComparer::CompareNow(const Run& run) {
  for (bool more = true; more;) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Due> steps, steps_.List(run));
    ABSL_ASSIGN_OR_RETURN(more, CompareSteps(run, steps, /*patiently=*/false));
    more = more && steps.size() == kListedSteps;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> RankComparer::CompareSteps(const Run& run, const std::vector<Due>& steps,
                                                bool patiently) {
  for (const Due& due : steps) {
    absl::MutexLock lock(mu_);
    if (stop_.HasBeenNotified()) return false;
    if (runs_.size() == kRememberedRuns && !runs_.contains(run)) runs_.erase(runs_.begin());
    RunState& state = runs_[run];
    if (patiently) {
      ABSL_ASSIGN_OR_RETURN(const bool settled, IsSettled(run, due, state));
      if (!settled) return false;
    }
    const absl::Time began = absl::Now();
    ABSL_ASSIGN_OR_RETURN(const bool done, steps_.Compare(run, due.step, state.check, stop_));
    if (!done) return false;
    state.last_took = absl::Now() - began;
  }
  return true;
}

absl::StatusOr<bool> RankComparer::IsSettled(const Run& run, const Due& due,
                                             RunState& state) const {
  ABSL_ASSIGN_OR_RETURN(const bool on_it, steps_.IsOn(run, due.step));
  if (!on_it) return true;
  if (state.waiting.step != due.step || state.waiting.mark != due.mark) {
    state.waiting = due;
    state.quiet_since = absl::Now();
  }
  // A long step is compared again after each pause, so the pauses must be longer than that takes.
  return absl::Now() - state.quiet_since > kLeastQuiet + 4 * state.last_took;
}

}  // namespace probe
