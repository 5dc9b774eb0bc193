#include "server/peers/errands.h"

#include "server/log.h"
#include "server/peers/spread_admin.h"

namespace probe {

void Errands::Run() {
  while (!stop_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    std::set<uint32_t> live;
    for (const AttemptKey& key : presence_.All()) live.insert(key.run);
    // The comparison of ranks logs a server that cannot be asked.
    for (const uint32_t run : live) HearOfFailures(run).IgnoreError();
    for (const auto& [run, expiry] : expired_.Take()) {
      if (!stop_.HasBeenNotified()) Delete(run, expiry);
    }
  }
}

absl::Status Errands::HearOfFailures(uint32_t run) {
  ABSL_ASSIGN_OR_RETURN(const stored::Run record, reader_.RunWithId(run));
  v1::FailedOpsQuestion question;
  question.set_run(record.name());
  for (size_t server = 0; server < peers_.size(); ++server) {
    if (server == peers_.ordinal()) continue;
    const auto answer = Inquiry(peers_, nullptr).Ask<v1::FailedOpsAnswer>(server, question);
    if (answer.ok()) writer_.HearOfFailedOps(run, {answer->ops().begin(), answer->ops().end()});
  }
  return absl::OkStatus();
}

void Errands::Delete(const std::string& run, const ExpiredRuns::Expiry& expiry) {
  Inquiry inquiry(peers_, nullptr);
  const absl::StatusOr<bool> deleted = DeleteIfDone(inquiry, run, expiry.unwritten_since);
  if (deleted.value_or(false)) {
    LogEvent(
        Level::kInfo, "run_deleted",
        absl::StrCat("retention deleted from every server the run \"", run, "\", ", expiry.why),
        {{"run", run}});
  } else if (!deleted.ok() && !absl::IsNotFound(deleted.status())) {
    LogSparingly(Level::kError, "store_trouble",
                 absl::StrCat("retention cannot delete the run \"", run,
                              "\": ", deleted.status().message()));
  }
}

}  // namespace probe
