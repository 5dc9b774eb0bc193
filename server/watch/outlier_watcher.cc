#include "server/watch/outlier_watcher.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "server/log.h"

namespace probe {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(100);
// Where each look is a question to every server.
constexpr absl::Duration kSlowPoll = absl::Milliseconds(500);
constexpr absl::Duration kRetry = absl::Seconds(10);
// For a rank that has not sent a step that others have.
constexpr absl::Duration kWaitIfConnected = absl::Seconds(60);
constexpr absl::Duration kWaitIfAway = absl::Seconds(5);

constexpr size_t kRememberedJobs = 64;
// An alert orders a capture only after this many steps without one, as it does on a rank itself.
constexpr uint32_t kQuietSteps = 8;

AttemptKey KeyOf(uint32_t run, const stored::Attempt& record) {
  return {run, record.attempt().rank(), record.attempt().attempt()};
}

bool HasReached(const stored::Attempt& record, uint64_t step) {
  return record.monitored().steps() > 0 && record.monitored().last_step() >= step;
}

// One attempt of each rank, among those whose steps lie around `step`.
std::vector<AttemptKey> Present(uint32_t run, const std::vector<stored::Attempt>& job,
                                uint64_t step) {
  std::vector<AttemptKey> present;
  for (const stored::Attempt& record : job) {
    if (!HasReached(record, step) || record.monitored().first_step() > step) continue;
    if (!present.empty() && present.back().rank == record.attempt().rank()) present.pop_back();
    present.push_back(KeyOf(run, record));
  }
  return present;
}

}  // namespace

OutlierWatcher::~OutlierWatcher() {
  stop_.Notify();
  thread_.join();
}

void OutlierWatcher::Watch() {
  const absl::Duration poll = runs_->version() ? kPoll : kSlowPoll;
  std::optional<uint64_t> done_at;
  for (absl::Duration pause = poll; !stop_.WaitForNotificationWithTimeout(pause);) {
    pause = poll;
    const std::optional<uint64_t> mark = runs_->version();
    if (mark && done_at == mark) continue;
    const absl::StatusOr<Progress> progress = CompareAll();
    // The comparison of ranks logs a server that is away.
    if (absl::IsUnavailable(progress.status())) continue;
    if (!progress.ok()) {
      LogSparingly(
          Level::kWarning, "cannot_compare_peers",
          absl::StrCat("cannot compare the ranks' readings: ", progress.status().message()));
      pause = kRetry;
    } else if (*progress == Progress::kDone) {
      done_at = mark;
    } else if (*progress == Progress::kMore) {
      pause = absl::ZeroDuration();
    }
  }
}

absl::StatusOr<OutlierWatcher::Progress> OutlierWatcher::CompareAll() {
  Progress all = Progress::kDone;
  absl::Status status;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Run> runs, runs_->Runs());
  for (const Run& run : runs) {
    if (stop_.HasBeenNotified()) break;
    const absl::StatusOr<Progress> progress = CompareRun(run, /*patiently=*/true);
    // One run's trouble must not hold up the others, and its deletion is none.
    if (!absl::IsAborted(progress.status()) && !absl::IsNotFound(progress.status()))
      status.Update(progress.status());
    all = std::max(all, progress.value_or(Progress::kWaiting));
  }
  return status.ok() ? absl::StatusOr<Progress>(all) : status;
}

absl::Status OutlierWatcher::CompareNow(const Run& run) {
  for (Progress progress = Progress::kMore; progress == Progress::kMore;) {
    ABSL_ASSIGN_OR_RETURN(progress, CompareRun(run, /*patiently=*/false));
  }
  return absl::OkStatus();
}

absl::StatusOr<OutlierWatcher::Progress> OutlierWatcher::CompareRun(const Run& run,
                                                                    bool patiently) {
  absl::MutexLock lock(mu_);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<WatchedRun> watched, runs_->Open(run));
  const std::vector<Due>& steps = watched->due;
  Jobs jobs;
  for (stored::Attempt& record : watched->attempts) {
    const v1::Attempt& attempt = record.attempt();
    const std::string& token = attempt.environment().job();
    const std::string name = token.empty() ? absl::StrCat(attempt.attempt()) : "job " + token;
    jobs[name].push_back(std::move(record));
  }
  for (const Due& due : steps) {
    if (stop_.HasBeenNotified() || !IsSettled(jobs, due, patiently)) return Progress::kWaiting;
    ABSL_RETURN_IF_ERROR(CompareStep(run, *watched, jobs, due));
  }
  return steps.size() == kListedSteps ? Progress::kMore : Progress::kDone;
}

bool OutlierWatcher::IsSettled(const Jobs& jobs, const Due& due, bool patiently) {
  int64_t marked = 0;
  if (!absl::SimpleAtoi(due.mark, &marked)) return true;
  const absl::Duration waited = absl::AbsDuration(absl::Now() - absl::FromUnixNanos(marked));
  for (const auto& [name, job] : jobs) {
    if (Present(0, job, due.step).empty()) continue;
    std::set<uint32_t> past;
    uint32_t expected = 0;
    bool awaited = false;
    for (const stored::Attempt& record : job) {
      expected = std::max(expected, record.monitored().monitored_ranks());
      const bool ended = record.attempt().finished();
      if (HasReached(record, due.step) || (ended && record.has_monitored())) {
        past.insert(record.attempt().rank());
      } else if (record.attempt().connected()) {
        awaited = true;
      }
    }
    if (past.size() >= expected) continue;
    if (awaited ? waited < kWaitIfConnected : patiently && waited < kWaitIfAway) return false;
  }
  return true;
}

OutlierWatcher::JobState& OutlierWatcher::StateOf(const Run& run, const std::string& job) {
  if (jobs_.size() == kRememberedJobs && !jobs_.contains({run, job})) {
    jobs_.erase(
        std::ranges::min_element(jobs_, {}, [](const auto& each) { return each.second.used; }));
  }
  JobState& state = jobs_[{run, job}];
  state.used = absl::Now();
  return state;
}

absl::Status OutlierWatcher::CompareStep(const Run& run, WatchedRun& watched, const Jobs& jobs,
                                         const Due& due) {
  std::vector<KeyedAlert> alerts;
  CaptureOrders captures;
  for (const auto& [name, job] : jobs) {
    const std::vector<AttemptKey> present = Present(watched.id, job, due.step);
    if (present.size() < 2) continue;
    JobState& state = StateOf(run, name);
    const bool newest = state.newest.step <= due.step;
    History& history = newest ? state.newest : state.repeated;
    if (std::exchange(history.step, due.step) > due.step) history.rules.clear();
    ABSL_ASSIGN_OR_RETURN(StepOutliers found,
                          FindRankOutliers(watched, present, due.step, history.rules));
    std::ranges::move(found.outliers, std::back_inserter(alerts));
    if (!newest) continue;
    const uint32_t quiet = state.quiet_steps.value_or(kQuietSteps);
    const bool alerted = found.own_alerts || !found.outliers.empty();
    if (alerted && quiet == kQuietSteps) captures.merge(found.captures);
    state.quiet_steps = alerted ? 0 : std::min(quiet + 1, kQuietSteps);
  }
  ABSL_RETURN_IF_ERROR(watched.RecordRankOutliers(due, alerts));
  return watched.OrderCaptures(captures);
}

}  // namespace probe
