#include "server/cluster/cluster_sync.h"

#include "common/record/jobs.h"
#include "query/engine/changes.h"
#include "query/engine/summary.h"
#include "server/log.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

// Deletes the run, unless on any server it is live, has work left, or was written to since
// `unwritten_since`. Returns whether it did.
absl::StatusOr<bool> DeleteIfDone(const FanOut& fan_out, const std::string& name,
                                  absl::Time unwritten_since) {
  v1::GetSummaryRequest request;
  request.set_run(name);
  ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary, GetSummary(fan_out, request));
  if (summary.counts().pending() + summary.uncompared_steps() > 0) return false;
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindAttempts(fan_out, name));
  for (const ShardedRun::Attempt& attempt : run.attempts()) {
    const absl::Time written =
        run.OwnTime(attempt.shard, absl::FromUnixSeconds(attempt.held.updated_unix_seconds()));
    const bool live = !attempt.held.finished() &&
                      (attempt.held.connected() || absl::Now() - written < Retention::kGrace);
    if (live || written > unwritten_since) return false;
  }
  ABSL_RETURN_IF_ERROR(DeleteEverywhere(fan_out, run, /*force=*/false).status());
  return true;
}

}  // namespace

void ClusterSync::Run() {
  while (!stop_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    for (const auto& [run, since] : expired_.Take()) {
      Delete(run, since, ExpiredRuns::kWhy).IgnoreError();
    }
    const Surplus surplus = expired_.ExchangeSurplus({});
    const auto remove = [&](size_t i) {
      return Delete(surplus.runs[i].name, surplus.surveyed, Surplus::kWhy);
    };
    surplus.Shed(store_.writer.disk(), remove).IgnoreError();
  }
}

absl::StatusOr<bool> ClusterSync::Delete(const std::string& run, absl::Time unwritten_since,
                                         std::string_view why) {
  if (stop_.HasBeenNotified()) return absl::CancelledError("this server is stopping");
  FanOut fan_out(shards_, caller_);
  absl::StatusOr<bool> gone = DeleteIfDone(fan_out, run, unwritten_since);
  if (absl::IsNotFound(gone.status())) {
    gone = true;
  } else if (!gone.ok()) {
    LogSparingly(
        Level::kError, "store_trouble",
        absl::StrCat("retention cannot delete the run \"", run, "\": ", gone.status().message()));
  } else if (*gone) {
    const JobNameParts job = SplitJobName(run).value_or(JobNameParts{run, ""});
    LogEvent(Level::kInfo, "run_deleted",
             absl::StrCat("retention deleted from every server the run \"", job.run, "\" (job ",
                          job.id, "), ", why),
             {{"run", std::string(job.run)}, {"job", std::string(job.id)}});
  }
  // What a sweep has found meanwhile still counts this run's bytes.
  if (gone.value_or(false)) expired_.ExchangeSurplus({});
  return gone;
}

}  // namespace probe
