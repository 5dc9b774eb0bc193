// Says which runs, jobs and attempts the store has.
#include "common/record/jobs.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "server/shard/due_steps.h"
#include "server/shard/handlers.h"
#include "server/shard/summary.h"
#include "server/store/jobs.h"

namespace probe::shard {
namespace {

constexpr int kCountedEarlierJobs = 20;
constexpr int kAttemptsAskedForSpools = 8;

absl::Status AddRun(const Context& context, const stored::Run& job, v1::ShardRuns& runs) {
  ABSL_ASSIGN_OR_RETURN(const auto part, Summarise(context.reader, context.presence, job.id(), {}));
  v1::ShardRuns::Ranks& ranks = *runs.add_ranks();
  for (const v1::Attempt& attempt : part.summary().attempts()) ranks.add_ranks(attempt.rank());
  v1::Run& out = *runs.mutable_page()->add_runs();
  out.set_name(job.name());
  out.set_job(JobIdOf(job));
  out.set_created_unix_seconds(job.created_unix_seconds());
  out.set_started_unix_micros(job.started_unix_micros());
  out.set_size_bytes(context.reader.RunBytes(job.id()));
  *out.mutable_counts() = part.summary().counts();
  return absl::OkStatus();
}

v1::RunInventory::Attempt Describe(const Context& context, stored::Attempt record,
                                   const v1::GetInventoryRequest& request) {
  const v1::Attempt& attempt = record.attempt();
  v1::RunInventory::Attempt held;
  held.set_rank(attempt.rank());
  held.set_attempt(attempt.attempt());
  held.set_started_unix_seconds(attempt.started_unix_seconds());
  held.set_updated_unix_seconds(record.updated_unix_seconds());
  held.set_finished(attempt.finished());
  held.set_connected(!attempt.finished() &&
                     context.presence.Has({context.run.id(), attempt.rank(), attempt.attempt()}));
  held.set_last_step(record.last_step());
  held.set_has_token(!request.token().empty() && record.token() == request.token());
  held.set_version(absl::StrCat(attempt.started_unix_seconds(), " ", record.last_sequence(), " ",
                                attempt.gaps_size(), " ", held.finished(), held.connected()));
  if (request.check() == v1::STEP_CHECK_OUTLIERS) {
    if (record.has_monitored()) *held.mutable_monitored() = std::move(*record.mutable_monitored());
    held.set_job(attempt.environment().job());
  }
  return held;
}

absl::Status CountFindings(const StoreReader& reader, uint32_t run, v1::FindJobResponse::Job& out) {
  ABSL_ASSIGN_OR_RETURN(const auto attempts, reader.Attempts(run));
  for (const stored::Attempt& record : attempts) {
    out.set_alerts(out.alerts() + record.monitored().alerts());
    const AttemptKey key{run, record.attempt().rank(), record.attempt().attempt()};
    // An attempt's failures come first among its tallies, so the others are never read.
    ABSL_RETURN_IF_ERROR(reader.database().Scan(
        keys::Tallies(key), "", [&](auto, std::string_view value) -> absl::StatusOr<bool> {
          ABSL_ASSIGN_OR_RETURN(const auto tally, ParseStored<stored::Tally>(value));
          if (tally.first().verdict().outcome() != v1::OUTCOME_FAIL) return false;
          out.set_failed_calls(out.failed_calls() + tally.calls());
          return true;
        }));
  }
  return absl::OkStatus();
}

absl::Status AddSpoolFolders(const StoreReader& reader, uint32_t run, v1::FindJobResponse& found) {
  return reader.database().Scan(
      keys::Prefix(keys::Table::kAttempt, run), "",
      [&, left = kAttemptsAskedForSpools](auto,
                                          std::string_view value) mutable -> absl::StatusOr<bool> {
        ABSL_ASSIGN_OR_RETURN(const auto record, ParseStored<stored::Attempt>(value));
        const std::string& folder = record.spool_folder();
        if (!folder.empty() && std::ranges::count(found.spool_folders(), folder) == 0) {
          found.add_spool_folders(folder);
        }
        return --left > 0;
      });
}

}  // namespace

absl::StatusOr<v1::RunInventory> GetInventory(Context& context,
                                              const v1::GetInventoryRequest& request) {
  const stored::Run& run = context.run;
  v1::RunInventory inventory;
  inventory.set_job_name(JobNameOf(run));
  inventory.set_started_unix_micros(run.started_unix_micros());
  inventory.set_created_unix_seconds(run.created_unix_seconds());
  inventory.set_id(run.id());
  if (request.check() == v1::STEP_CHECK_RANKS) *inventory.mutable_policy() = run.policy();
  // Read first: an attempt that is not listed below has then had no part in these marks.
  ABSL_ASSIGN_OR_RETURN(const auto due, DueSteps(context.database, request.check(), run.id(),
                                                 request.first_due(), request.most_due()));
  inventory.mutable_due()->Assign(due.begin(), due.end());
  const auto add = [&](auto, std::string_view value) -> absl::StatusOr<bool> {
    ABSL_ASSIGN_OR_RETURN(auto record, ParseStored<stored::Attempt>(value));
    if (Chosen(request.ranks(), record.attempt().rank())) {
      *inventory.add_attempts() = Describe(context, std::move(record), request);
    }
    return true;
  };
  if (request.with_attempts()) {
    ABSL_RETURN_IF_ERROR(context.database.Scan(request.ranks_size() == 1
                                                   ? keys::Rank(run.id(), request.ranks(0))
                                                   : keys::Prefix(keys::Table::kAttempt, run.id()),
                                               "", add));
  }
  inventory.set_unix_nanoseconds(absl::GetCurrentTimeNanos());
  return inventory;
}

absl::StatusOr<v1::ShardRuns> ListRuns(Context& context, const v1::ListRunsRequest& request) {
  const size_t size = PageSize(request.page_size());
  ABSL_ASSIGN_OR_RETURN(auto jobs, context.reader.Runs(request.page_token(), size + 1));
  v1::ShardRuns runs;
  if (jobs.size() > size) {
    runs.mutable_page()->set_next_page_token(ListingKey(jobs.back().name(), jobs.back().job()));
    jobs.pop_back();
  }
  for (const stored::Run& job : jobs) ABSL_RETURN_IF_ERROR(AddRun(context, job, runs));
  return runs;
}

absl::StatusOr<v1::ListDueRunsResponse> ListDueRuns(Context& context,
                                                    const v1::ListDueRunsRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const auto ids, RunsWithDueSteps(context.database, request.check()));
  v1::ListDueRunsResponse response;
  for (const uint32_t id : ids) {
    const absl::StatusOr<stored::Run> run = context.reader.RunWithId(id);
    if (absl::IsNotFound(run.status())) continue;  // It has just been deleted.
    ABSL_RETURN_IF_ERROR(run.status());
    response.add_runs(JobNameOf(*run));
  }
  return response;
}

absl::StatusOr<v1::FindJobResponse> FindJob(Context& context, const v1::FindJobRequest& request) {
  const StoreReader& reader = context.reader;
  const std::optional<JobNameParts> parts = SplitJobName(request.run());
  if (!parts) return absl::InvalidArgumentError("a shard must be asked for NAME@JOB");
  v1::FindJobResponse found;
  found.set_run(parts->run);
  found.set_job(parts->id);
  ABSL_ASSIGN_OR_RETURN(const std::vector<stored::Run> jobs, reader.JobsOfRun(found.run()));
  const auto chosen = std::ranges::find(jobs, found.job(), JobIdOf);
  const auto earlier = chosen == jobs.end() ? jobs.begin() : chosen + 1;
  for (auto job = jobs.begin(); job != jobs.end(); ++job) {
    v1::FindJobResponse::Job& out = *found.add_jobs();
    out.set_id(JobIdOf(*job));
    out.set_started_unix_micros(job->started_unix_micros());
    if (job >= earlier && job - earlier < kCountedEarlierJobs) {
      ABSL_RETURN_IF_ERROR(CountFindings(reader, job->id(), out));
    }
  }
  if (chosen != jobs.end()) ABSL_RETURN_IF_ERROR(AddSpoolFolders(reader, chosen->id(), found));
  found.set_unix_micros(absl::ToUnixMicros(absl::Now()));
  return found;
}

}  // namespace probe::shard
