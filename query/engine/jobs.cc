#include "query/engine/jobs.h"

#include "absl/time/clock.h"
#include "query/engine/handlers.h"
#include "query/engine/sharded_run.h"
#include "query/engine/summary.h"
#include "query/order.h"

namespace probe {

absl::StatusOr<v1::FindJobResponse> FindJobs(const FanOut& fan_out, const std::string& name) {
  using Job = v1::FindJobResponse::Job;
  ABSL_ASSIGN_OR_RETURN(const ShardedRun chosen, ShardedRun::FindHolders(fan_out, name));
  const auto ask = [&](size_t shard) -> absl::StatusOr<v1::FindJobResponse> {
    ABSL_ASSIGN_OR_RETURN(
        auto part, fan_out.Ask<v1::FindJobResponse>(shard, chosen.Addressed(v1::FindJobRequest())));
    if (shard == fan_out.shards().own()) return part;
    const int64_t behind = absl::ToUnixMicros(absl::Now()) - part.unix_micros();
    for (Job& job : *part.mutable_jobs()) {
      job.set_started_unix_micros(job.started_unix_micros() + behind);
    }
    return part;
  };
  ABSL_ASSIGN_OR_RETURN(const auto parts,
                        fan_out.FromEach<v1::FindJobResponse>(fan_out.everyone(), ask));
  v1::FindJobResponse whole;
  whole.set_run(parts.front().run());
  whole.set_job(parts.front().job());
  std::map<std::string_view, Job*> by_id;
  for (const v1::FindJobResponse& part : parts) {
    whole.mutable_spool_folders()->MergeFrom(part.spool_folders());
    for (const Job& job : part.jobs()) {
      Job*& sum = by_id[job.id()];
      if (sum == nullptr) {
        sum = &(*whole.add_jobs() = job);
        continue;
      }
      sum->set_started_unix_micros(std::min(sum->started_unix_micros(), job.started_unix_micros()));
      sum->set_failed_calls(sum->failed_calls() + job.failed_calls());
      sum->set_alerts(sum->alerts() + job.alerts());
    }
  }
  std::ranges::stable_sort(*whole.mutable_jobs(), std::greater(), &Job::started_unix_micros);
  whole.set_unix_micros(absl::ToUnixMicros(absl::Now()));
  return whole;
}

namespace engine {
namespace {

absl::StatusOr<v1::FindJobResponse> FindJob(const FanOut& fan_out,
                                            const v1::FindJobRequest& request) {
  return FindJobs(fan_out, request.run());
}

absl::StatusOr<v1::ListAttemptsResponse> ListAttempts(const FanOut& fan_out,
                                                      const v1::ListAttemptsRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindAttempts(fan_out, request.run()));
  v1::ListAttemptsResponse response;
  response.set_run(run.name());
  for (const ShardedRun::Attempt& each : run.attempts()) {
    v1::ListAttemptsResponse::Attempt& attempt = *response.add_attempts();
    attempt.set_rank(each.held.rank());
    attempt.set_attempt(each.shown);
    attempt.set_version(each.held.version());
  }
  return response;
}

absl::StatusOr<v1::ListRunsResponse> ListRuns(const FanOut& fan_out,
                                              const v1::ListRunsRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const auto parts,
                        fan_out.AskEach<v1::ShardRuns>(fan_out.everyone(), request));
  std::map<std::string, std::pair<v1::Run, std::set<uint32_t>>> jobs;
  for (const v1::ShardRuns& listed : parts) {
    for (int i = 0; i < std::min(listed.page().runs_size(), listed.ranks_size()); ++i) {
      const v1::Run& part = listed.page().runs(i);
      auto& [job, ranks] = jobs[ListingKey(part.name(), part.job())];
      if (job.name().empty() || part.started_unix_micros() < job.started_unix_micros()) {
        job.set_created_unix_seconds(part.created_unix_seconds());
        job.set_started_unix_micros(part.started_unix_micros());
      }
      job.set_name(part.name());
      job.set_job(part.job());
      job.set_size_bytes(job.size_bytes() + part.size_bytes());
      AddCounts(part.counts(), *job.mutable_counts());
      ranks.insert(listed.ranks(i).ranks().begin(), listed.ranks(i).ranks().end());
      job.set_ranks(ranks.size());
    }
    // A shard's token is the key that follows its full page, so it is never within this one.
    if (!listed.page().next_page_token().empty()) jobs[listed.page().next_page_token()];
  }
  v1::ListRunsResponse page;
  for (auto& [key, job] : jobs) {
    if (std::cmp_equal(page.runs_size(), PageSize(request.page_size()))) {
      page.set_next_page_token(key);
      break;
    }
    *page.add_runs() = std::move(job.first);
  }
  return page;
}

}  // namespace

void AddJobs(Table& table) {
  table.Add(FindJob);
  table.Add(ListAttempts);
  table.Add(ListRuns);
}

}  // namespace engine
}  // namespace probe
