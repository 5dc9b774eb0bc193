#include "server/ingest/upload.h"

#include "absl/status/status_macros.h"
#include "server/log.h"

namespace probe {

absl::StatusOr<std::unique_ptr<Upload>> Upload::Open(const Destination& destination,
                                                     const v1::Hello& hello, Verdicts verdicts) {
  ABSL_RETURN_IF_ERROR(ValidateHello(hello, verdicts));
  ABSL_ASSIGN_OR_RETURN(const AttemptKey key, destination.writer.OpenAttempt(hello));
  LogEvent(Level::kInfo, "upload_started",
           absl::StrCat("run \"", hello.run(), "\": rank ", key.rank, " (attempt ", key.attempt,
                        ") connected from ", hello.environment().host()),
           {{"run", hello.run()},
            {"rank", key.rank},
            {"attempt", key.attempt},
            {"host", hello.environment().host()}});
  return std::unique_ptr<Upload>(new Upload(destination, key, verdicts));
}

Upload::Upload(const Destination& destination, const AttemptKey& key, Verdicts verdicts)
    : destination_(destination),
      key_(key),
      verdicts_(verdicts),
      intake_(destination.writer, key,
              verdicts == Verdicts::kTaken ? StoreWriter::Reach::kAllRuns
                                           : StoreWriter::Reach::kSameName) {
  destination_.presence.Join(key_);
}

Upload::~Upload() {
  intake_.Store().IgnoreError();  // They were not acknowledged, and will come again.
  destination_.on_calls();
  destination_.presence.Leave(key_);
}

absl::Status Upload::Take(Received received) {
  if (!received.request->has_batch()) {
    return absl::InvalidArgumentError("only batches may follow a hello");
  }
  if (durable_ && destination_.presence.dismissed()) {
    return absl::UnavailableError("the server is stopping");
  }
  const v1::Batch& batch = received.request->batch();
  verdicts_asked_ = batch.ask_verdicts();
  const bool heartbeat = batch.entries().empty() && batch.dictionary().ByteSizeLong() == 0 &&
                         batch.earlier_calls() == 0 && batch.earlier_records() == 0;
  if (heartbeat) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(ValidateBatch(batch, verdicts_));
  durable_.reset();
  uint64_t records = 0, chunk_bytes = 0;
  for (const v1::Entry& entry : batch.entries()) {
    records += entry.has_call() ? 1 : 0;
    chunk_bytes += entry.chunk().data().size();
  }
  destination_.arrivals->records += records;
  destination_.arrivals->chunk_bytes += chunk_bytes;
  ABSL_RETURN_IF_ERROR(intake_.Take(std::move(received), destination_.presence.streams()));
  destination_.on_calls();
  return absl::OkStatus();
}

absl::Status Upload::AddFindings(v1::UploadResponse& response) {
  // Counted first, so that every failure among the counts has its notice below.
  if (verdicts_asked_) {
    v1::UploadResponse::Verdicts& sums = *response.mutable_verdicts();
    ABSL_RETURN_IF_ERROR(destination_.database.Scan(
        keys::Tallies(key_), "", [&](auto, std::string_view value) -> absl::StatusOr<bool> {
          ABSL_ASSIGN_OR_RETURN(const auto tally, ParseStored<stored::Tally>(value));
          const v1::Outcome outcome = tally.first().verdict().outcome();
          if (outcome == v1::OUTCOME_FAIL) sums.set_failed(sums.failed() + tally.calls());
          if (outcome == v1::OUTCOME_PENDING) {
            sums.set_pending(sums.pending() + tally.calls());
          } else if (outcome != v1::OUTCOME_SKIP) {
            sums.set_checked(sums.checked() + tally.calls() - tally.views());
          }
          return true;
        }));
    sums.set_more_to_come(sums.pending() > 0 && destination_.is_judging());
  }
  ABSL_ASSIGN_OR_RETURN(const auto notices, destination_.writer.notices().OfRun(key_.run));
  for (const stored::Notice& notice : notices) {
    const v1::Failure& failure = notice.failure();
    if (told_failed_ops_.insert(failure.op()).second) response.add_failed_ops(failure.op());
    if (!notice.described()) {
      if (verdicts_asked_) response.mutable_verdicts()->set_more_to_come(true);
    } else if (told_failures_.emplace(failure.op(), failure.cause()).second) {
      *response.add_failures() = failure;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::UploadResponse> Upload::Acknowledge() {
  ABSL_RETURN_IF_ERROR(intake_.Store());
  if (destination_.writer.deleted().Has(key_.run)) return RunWasDeleted();
  // Read before the sync, which then covers all that the record counts.
  ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, destination_.reader.Attempt(key_));
  if (!durable_) {
    destination_.on_calls();
    ABSL_RETURN_IF_ERROR(destination_.writer.Sync());
    durable_ = record.position();
  }
  v1::UploadResponse response;
  response.set_durable_position(*durable_);
  response.set_attempt(key_.attempt);
  if (record.order().serial() > told_order_) {
    told_order_ = record.order().serial();
    *response.mutable_control() = record.order();
  }
  ABSL_ASSIGN_OR_RETURN(const stored::Removals removals, destination_.reader.Removals(key_.run));
  response.set_forget_chunks(std::exchange(told_removals_, removals.serial()) != removals.serial());
  // A client that forgets sends a damaged chunk again with the next call that has it.
  ABSL_ASSIGN_OR_RETURN(const stored::Damage damage,
                        DamageOf(destination_.reader.database(), key_.run));
  if (damage.chunks() > 0 && damage.marked_unix_nanos() != told_damage_) {
    told_damage_ = damage.marked_unix_nanos();
    response.set_forget_chunks(true);
  }
  ABSL_RETURN_IF_ERROR(AddFindings(response));
  for (const v1::Gap& gap : record.attempt().gaps()) {
    if (gap.reason() != v1::Gap::REASON_UNDELIVERED) continue;
    v1::Gap& sum = *response.mutable_undelivered();
    sum.set_calls(sum.calls() + gap.calls());
    sum.set_records(sum.records() + gap.records());
  }
  return response;
}

}  // namespace probe
