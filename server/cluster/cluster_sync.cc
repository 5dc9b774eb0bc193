#include "server/cluster/cluster_sync.h"

#include "common/record/jobs.h"
#include "server/cluster/admin_service.h"
#include "server/log.h"
#include "server/store/jobs.h"

namespace probe {

void ClusterSync::Run() {
  while (!stop_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    std::set<uint32_t> live;
    for (const AttemptKey& key : presence_.All()) live.insert(key.run);
    // The comparison of ranks logs a server that cannot be asked.
    for (const uint32_t run : live) HearOfFailures(run).IgnoreError();
    for (const auto& [run, since] : expired_.Take()) {
      Delete(run, since, ExpiredRuns::kWhy).IgnoreError();
    }
    const Surplus surplus = expired_.ExchangeSurplus({});
    const auto remove = [&](size_t i) {
      return Delete(surplus.runs[i].name, surplus.surveyed, Surplus::kWhy);
    };
    surplus.Shed(writer_.disk(), remove).IgnoreError();
  }
}

absl::Status ClusterSync::HearOfFailures(uint32_t run) {
  ABSL_ASSIGN_OR_RETURN(const stored::Run record, reader_.RunWithId(run));
  v1::FailedOpsQuestion question;
  question.set_run(JobNameOf(record));
  for (size_t server = 0; server < peers_.size(); ++server) {
    if (server == peers_.ordinal()) continue;
    const auto answer = FanOut(peers_, nullptr).Ask<v1::FailedOpsAnswer>(server, question);
    if (answer.ok()) writer_.HearOfFailedOps(run, {answer->ops().begin(), answer->ops().end()});
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> ClusterSync::Delete(const std::string& run, absl::Time unwritten_since,
                                         std::string_view why) {
  if (stop_.HasBeenNotified()) return absl::CancelledError("this server is stopping");
  FanOut fan_out(peers_, nullptr);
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
