#include "server/watch/step_watcher.h"

#include <set>

namespace probe {
namespace {

using Progress = StepCheck::Progress;

// In a group each look is a request to every server, so it is made this many times less often.
constexpr int kSlowerInAGroup = 5;
constexpr absl::Duration kRetry = absl::Seconds(10);

}  // namespace

StepWatcher::StepWatcher(const Shards& shards, Caller caller, StepCheck& check, Version version)
    : shards_(shards),
      caller_(std::move(caller)),
      check_(check),
      version_(std::move(version)),
      thread_([this] { Watch(); }) {}

void StepWatcher::Watch() {
  const bool alone = shards_.size() == 1;
  const absl::Duration poll = check_.poll() * (alone ? 1 : kSlowerInAGroup);
  std::optional<uint64_t> done_at;
  absl::Status reported;
  for (absl::Duration pause = poll; !stop_.WaitForNotificationWithTimeout(pause);) {
    pause = poll;
    const uint64_t version = version_();
    if (alone && done_at == version) continue;
    const absl::StatusOr<Progress> progress = CheckAll();
    if (caller_.Gone()) return;
    if (std::exchange(reported, progress.status()) != progress.status() && !progress.ok()) {
      check_.Report(progress.status());
    }
    if (!progress.ok()) {
      // A server that is away costs little to ask again.
      if (!absl::IsUnavailable(progress.status())) pause = kRetry;
    } else if (*progress == Progress::kDone) {
      done_at = version;
    } else if (*progress == Progress::kMore) {
      pause = absl::ZeroDuration();
    }
  }
}

absl::StatusOr<Progress> StepWatcher::CheckAll() {
  FanOut fan_out(shards_, caller_);
  v1::ListDueRunsRequest request;
  request.set_check(check_.kind());
  std::set<std::string> jobs;
  for (const size_t shard : fan_out.everyone()) {
    ABSL_ASSIGN_OR_RETURN(const auto due, fan_out.Ask<v1::ListDueRunsResponse>(shard, request));
    jobs.insert(due.runs().begin(), due.runs().end());
  }
  Progress all = Progress::kDone;
  absl::Status status;
  for (const std::string& job : jobs) {
    if (stop_.HasBeenNotified()) break;
    if (ComparerOf(job, shards_.size()) != shards_.own()) continue;
    const absl::StatusOr<Progress> progress = Check(job, /*patiently=*/true);
    // One job's trouble must not hold up the others, and its deletion is none.
    if (!absl::IsNotFound(progress.status())) status.Update(progress.status());
    all = std::max(all, progress.value_or(Progress::kWaiting));
  }
  return status.ok() ? absl::StatusOr<Progress>(all) : status;
}

absl::StatusOr<Progress> StepWatcher::Check(const std::string& job, bool patiently) {
  FanOut fan_out(shards_, caller_);
  return check_.CheckDueSteps({fan_out, job, patiently, stop_});
}

absl::Status StepWatcher::CheckNow(const std::string& job) {
  for (Progress progress = Progress::kMore; progress == Progress::kMore;) {
    ABSL_ASSIGN_OR_RETURN(progress, Check(job, /*patiently=*/false));
  }
  return absl::OkStatus();
}

JobKey KeyOf(const ShardedRun& run) {
  // The shard that the job reached first stays so as the job spreads to others.
  const size_t first = std::ranges::min(
      run.holders(), {}, [&](size_t shard) { return run.inventory(shard).started_unix_micros(); });
  return {run.inventory(first).created_unix_seconds(), run.inventory(first).id(), run.name()};
}

}  // namespace probe
