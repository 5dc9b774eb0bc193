#include "server/watch/outlier_check.h"

#include <set>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "query/order.h"
#include "server/log.h"

namespace probe {
namespace {

using Attempt = ShardedRun::Attempt;

// For a rank that has not sent a step that others have.
constexpr absl::Duration kWaitIfConnected = absl::Seconds(60);
constexpr absl::Duration kWaitIfAway = absl::Seconds(5);
constexpr size_t kRememberedLaunches = 64;
// An alert orders a capture only after this many steps without one, as it does on a rank itself.
constexpr uint32_t kQuietSteps = 8;

bool HasReached(const Attempt& attempt, uint64_t step) {
  return attempt.held.monitored().steps() > 0 && attempt.held.monitored().last_step() >= step;
}

// One attempt of each rank, among those whose steps lie around `step`.
std::vector<const Attempt*> Present(const std::vector<const Attempt*>& launch, uint64_t step) {
  std::vector<const Attempt*> present;
  for (const Attempt* attempt : launch) {
    if (!HasReached(*attempt, step) || attempt->held.monitored().first_step() > step) continue;
    if (!present.empty() && present.back()->held.rank() == attempt->held.rank()) present.pop_back();
    present.push_back(attempt);
  }
  return present;
}

}  // namespace

absl::Time LastArrival(const ShardedRun& run, uint64_t step) {
  absl::Time latest = absl::UnixEpoch();
  for (const size_t shard : run.holders()) {
    const v1::DueStep* due = run.DueOn(shard, step);
    if (int64_t marked = 0; due != nullptr && absl::SimpleAtoi(due->mark(), &marked)) {
      latest = std::max(latest, run.OwnTime(shard, absl::FromUnixNanos(marked)));
    }
  }
  return latest;
}

absl::StatusOr<StepCheck::Progress> OutlierCheck::CheckDueSteps(const Turn& turn) {
  absl::MutexLock lock(mu_);
  v1::GetInventoryRequest request;
  request.set_run(turn.job);
  request.set_with_attempts(true);
  request.set_check(kind());
  request.set_most_due(kListedSteps);
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::Find(turn.fan_out, request));
  Launches launches;
  for (const Attempt& attempt : run.attempts()) {
    const std::string& token = attempt.held.job();
    launches[token.empty() ? absl::StrCat(attempt.shown) : "job " + token].push_back(&attempt);
  }
  const std::set<uint64_t> steps = run.DueSteps();
  // Beyond that many, a shard whose list was cut short may have earlier steps than another's.
  for (size_t taken = 0; const uint64_t step : steps) {
    if (++taken > kListedSteps) break;
    const absl::Duration waited = absl::AbsDuration(absl::Now() - LastArrival(run, step));
    if (turn.stop.HasBeenNotified() || !IsSettled(launches, step, waited, turn.patiently)) {
      return Progress::kWaiting;
    }
    ABSL_RETURN_IF_ERROR(CheckStep(turn.fan_out, run, launches, step));
  }
  return steps.size() >= kListedSteps ? Progress::kMore : Progress::kDone;
}

bool OutlierCheck::IsSettled(const Launches& launches, uint64_t step, absl::Duration waited,
                             bool patiently) {
  for (const auto& [name, launch] : launches) {
    if (Present(launch, step).empty()) continue;
    std::set<uint32_t> past;
    uint32_t expected = 0;
    bool awaited = false;
    for (const Attempt* attempt : launch) {
      const v1::RunInventory::Attempt& held = attempt->held;
      expected = std::max(expected, held.monitored().monitored_ranks());
      if (HasReached(*attempt, step) || (held.finished() && held.has_monitored())) {
        past.insert(held.rank());
      } else if (held.connected()) {
        awaited = true;
      }
    }
    if (past.size() >= expected) continue;
    if (awaited ? waited < kWaitIfConnected : patiently && waited < kWaitIfAway) return false;
  }
  return true;
}

OutlierCheck::LaunchState& OutlierCheck::StateOf(const JobKey& job, const std::string& launch) {
  if (launches_.size() == kRememberedLaunches && !launches_.contains({job, launch})) {
    launches_.erase(
        std::ranges::min_element(launches_, {}, [](const auto& each) { return each.second.used; }));
  }
  LaunchState& state = launches_[{job, launch}];
  state.used = absl::Now();
  return state;
}

absl::Status OutlierCheck::CheckStep(const FanOut& fan_out, const ShardedRun& run,
                                     const Launches& launches, uint64_t step) {
  std::map<size_t, v1::RecordOutliersRequest> alerts;
  std::map<size_t, v1::OrderCapturesRequest> orders;
  for (const auto& [name, launch] : launches) {
    const std::vector<const Attempt*> present = Present(launch, step);
    if (present.size() < 2) continue;
    LaunchState& state = StateOf(KeyOf(run), name);
    const bool newest = state.newest.step <= step;
    History& history = newest ? state.newest : state.repeated;
    if (std::exchange(history.step, step) > step) history.rules.clear();
    ABSL_ASSIGN_OR_RETURN(StepOutliers found,
                          FindRankOutliers(fan_out, run.name(), present, step, history.rules));
    for (auto& [attempt, keyed] : found.outliers) {
      v1::RecordOutliersRequest::Outlier& outlier = *alerts[attempt->shard].add_outliers();
      outlier.set_key(std::move(keyed.key));
      *outlier.mutable_alert() = std::move(keyed.alert);
    }
    if (!newest) continue;
    const uint32_t quiet = state.quiet_steps.value_or(kQuietSteps);
    const bool alerted = found.own_alerts || !found.outliers.empty();
    state.quiet_steps = alerted ? 0 : std::min(quiet + 1, kQuietSteps);
    if (!alerted || quiet != kQuietSteps) continue;
    for (const auto& [attempt, order] : found.captures) {
      v1::OrderCapturesRequest::Capture& capture = *orders[attempt->shard].add_captures();
      *capture.mutable_attempt() = OwnId(*attempt);
      *capture.mutable_order() = order;
    }
  }
  ABSL_RETURN_IF_ERROR(ConcludeStep(fan_out, run, step, std::move(alerts)));
  for (auto& [shard, request] : orders) {
    ABSL_RETURN_IF_ERROR(fan_out.Ask<v1::Done>(shard, run.Addressed(std::move(request))).status());
  }
  return absl::OkStatus();
}

void OutlierCheck::Report(const absl::Status& status) {
  if (absl::IsUnavailable(status)) return;  // The RankComparer logs a server that is away.
  LogSparingly(Level::kWarning, "cannot_compare_peers",
               absl::StrCat("cannot compare the ranks' readings: ", status.message()));
}

}  // namespace probe
