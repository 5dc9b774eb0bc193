#include "server/cluster/jobs.h"

#include <map>
#include <set>

#include "absl/time/clock.h"
#include "server/cluster/cluster_run.h"
#include "server/cluster/summary.h"
#include "server/shard/listing.h"
#include "server/store/jobs.h"

namespace probe {

absl::StatusOr<v1::ListRunsResponse> GatherRuns(FanOut& fan_out,
                                                const v1::ListRunsRequest& request) {
  v1::RunsQuestion question;
  *question.mutable_request() = request;
  ABSL_ASSIGN_OR_RETURN(const auto answers,
                        fan_out.AskEach<v1::RunsAnswer>(fan_out.everyone(), question));
  std::map<std::string, std::pair<v1::Run, std::set<uint32_t>>> jobs;
  for (const v1::RunsAnswer& answer : answers) {
    for (int i = 0; i < std::min(answer.page().runs_size(), answer.ranks_size()); ++i) {
      const v1::Run& part = answer.page().runs(i);
      auto& [job, ranks] = jobs[ListingKey(part.name(), part.job())];
      if (job.name().empty() || part.started_unix_micros() < job.started_unix_micros()) {
        job.set_created_unix_seconds(part.created_unix_seconds());
        job.set_started_unix_micros(part.started_unix_micros());
      }
      job.set_name(part.name());
      job.set_job(part.job());
      job.set_size_bytes(job.size_bytes() + part.size_bytes());
      AddCounts(part.counts(), *job.mutable_counts());
      ranks.insert(answer.ranks(i).ranks().begin(), answer.ranks(i).ranks().end());
      job.set_ranks(ranks.size());
    }
    // A server's token is the key that follows its full page, so it is never within this one.
    if (!answer.page().next_page_token().empty()) jobs[answer.page().next_page_token()];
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

absl::StatusOr<v1::FindJobResponse> GatherJobs(FanOut& fan_out, const std::string& name) {
  const uint32_t any_rank = 0;
  ABSL_ASSIGN_OR_RETURN(const ClusterRun chosen, ClusterRun::Find(fan_out, name, {&any_rank, 1}));
  v1::FindJobRequest request;
  request.set_run(chosen.name());
  const auto ask = [&](size_t server) -> absl::StatusOr<v1::FindJobResponse> {
    ABSL_ASSIGN_OR_RETURN(auto part, fan_out.Ask<v1::FindJobResponse>(server, request));
    const int64_t behind = absl::ToUnixMicros(absl::Now()) - part.unix_micros();
    for (auto& job : *part.mutable_jobs()) {
      job.set_started_unix_micros(job.started_unix_micros() + behind);
    }
    return part;
  };
  ABSL_ASSIGN_OR_RETURN(const auto parts,
                        fan_out.FromEach<v1::FindJobResponse>(fan_out.everyone(), ask));
  std::map<std::string, v1::FindJobResponse::Job> jobs;
  for (const v1::FindJobResponse& part : parts) {
    for (const v1::FindJobResponse::Job& job : part.jobs()) {
      const auto [known, first] = jobs.try_emplace(job.id(), job);
      if (first) continue;
      v1::FindJobResponse::Job& sum = known->second;
      sum.set_started_unix_micros(std::min(sum.started_unix_micros(), job.started_unix_micros()));
      sum.set_failed_calls(sum.failed_calls() + job.failed_calls());
      sum.set_alerts(sum.alerts() + job.alerts());
    }
  }
  v1::FindJobResponse whole;
  whole.set_run(parts.front().run());
  whole.set_job(parts.front().job());
  for (const auto& part : parts) whole.mutable_spool_folders()->MergeFrom(part.spool_folders());
  for (auto& [id, job] : jobs) *whole.add_jobs() = std::move(job);
  std::ranges::sort(*whole.mutable_jobs(), std::greater(),
                    &v1::FindJobResponse::Job::started_unix_micros);
  whole.set_unix_micros(absl::ToUnixMicros(absl::Now()));
  return whole;
}

}  // namespace probe
