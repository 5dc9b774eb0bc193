#include "server/shard/jobs.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/record/jobs.h"
#include "server/shard/listing.h"
#include "server/shard/summary.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

constexpr int kCountedEarlierJobs = 20;
constexpr int kAttemptsAskedForSpools = 8;

absl::Status Describe(const StoreReader& reader, const Presence& presence, const stored::Run& job,
                      v1::Run& out) {
  ABSL_ASSIGN_OR_RETURN(const auto summary, Summarise(reader, presence, job.id(), {}));
  std::set<uint32_t> ranks;
  for (const v1::Attempt& attempt : summary.attempts()) ranks.insert(attempt.rank());
  out.set_name(job.name());
  out.set_job(JobIdOf(job));
  out.set_created_unix_seconds(job.created_unix_seconds());
  out.set_started_unix_micros(job.started_unix_micros());
  out.set_ranks(ranks.size());
  out.set_size_bytes(reader.RunBytes(job.id()));
  *out.mutable_counts() = summary.counts();
  return absl::OkStatus();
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

absl::StatusOr<v1::ListRunsResponse> ListStoredJobs(const StoreReader& reader,
                                                    const Presence& presence,
                                                    const v1::ListRunsRequest& request) {
  const size_t size = PageSize(request.page_size());
  ABSL_ASSIGN_OR_RETURN(std::vector<stored::Run> jobs, reader.Runs(request.page_token(), size + 1));
  v1::ListRunsResponse page;
  if (jobs.size() > size) {
    page.set_next_page_token(ListingKey(jobs.back().name(), jobs.back().job()));
    jobs.pop_back();
  }
  for (const stored::Run& job : jobs) {
    ABSL_RETURN_IF_ERROR(Describe(reader, presence, job, *page.add_runs()));
  }
  return page;
}

absl::StatusOr<v1::FindJobResponse> FindStoredJob(const StoreReader& reader,
                                                  const std::string& name, bool any_job) {
  v1::FindJobResponse found;
  if (const std::optional<JobNameParts> parts = SplitJobName(name); any_job && parts) {
    found.set_run(parts->run);
    found.set_job(parts->id);
  } else {
    ABSL_ASSIGN_OR_RETURN(const stored::Run chosen, reader.FindRun(name));
    found.set_run(chosen.name());
    found.set_job(JobIdOf(chosen));
  }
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

}  // namespace probe
