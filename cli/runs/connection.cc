#include "cli/runs/connection.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "cli/runs/job_names.h"
#include "common/config/client_config.h"
#include "msprobe/shard/folder_shard.h"
#include "query/engine/query_engine.h"

namespace probe {
namespace {

struct DumpEngine {
  DumpEngine(const std::filesystem::path& path, const std::filesystem::path& stack_file)
      : shard(path, stack_file) {}

  const FolderShard shard;
  const Shards shards{shard};
  const QueryEngine engine{shards};
};

template <typename Request>
Request About(const std::string& run) {
  Request request;
  request.set_run(run);
  return request;
}

}  // namespace

absl::StatusOr<std::string> WithPort(const std::string& address) {
  if (const auto server = ServerAddress::Parse(address, kDefaultPort)) {
    return JoinHostPort(server->host, server->port);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the server must be given as HOST:PORT, not ", address));
}

absl::StatusOr<Connection> Connection::Open(Endpoint endpoint) {
  ABSL_ASSIGN_OR_RETURN(endpoint.address, WithPort(endpoint.address));
  const auto channel = endpoint.Open();
  if (absl::IsNotFound(channel.status())) {
    return absl::NotFoundError(
        absl::StrCat(channel.status().message(), ", which --tls-path or PROBE_TLS_PATH gives"));
  }
  ABSL_RETURN_IF_ERROR(channel.status());
  const auto remote = std::make_shared<RemoteQueries>(std::move(endpoint), *channel);
  return Connection(std::make_shared<JobNames>(remote, /*pins=*/false), remote);
}

Connection Connection::ToDump(const std::filesystem::path& path,
                              const std::filesystem::path& stack_file) {
  const auto parts = std::make_shared<DumpEngine>(path, stack_file);
  return {{parts, &parts->engine}, nullptr};
}

Connection Connection::Pinning() const {
  if (remote_ == nullptr) return *this;
  return {std::make_shared<JobNames>(remote_, /*pins=*/true), remote_};
}

absl::StatusOr<std::vector<v1::Run>> Connection::Runs() const {
  std::vector<v1::Run> runs;
  v1::ListRunsRequest request;
  do {
    ABSL_ASSIGN_OR_RETURN(const auto page, Ask<v1::ListRunsResponse>(request));
    runs.insert(runs.end(), page.runs().begin(), page.runs().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return runs;
}

absl::StatusOr<v1::FindJobResponse> Connection::Job(const std::string& run) const {
  return Ask<v1::FindJobResponse>(About<v1::FindJobRequest>(run));
}

absl::StatusOr<v1::ListAttemptsResponse> Connection::Attempts(const std::string& run) const {
  return Ask<v1::ListAttemptsResponse>(About<v1::ListAttemptsRequest>(run));
}

absl::StatusOr<v1::GetSummaryResponse> Connection::Summary(const std::string& run,
                                                           const v1::Filter& filter,
                                                           SummaryWork work) const {
  auto request = About<v1::GetSummaryRequest>(run);
  *request.mutable_filter() = filter;
  request.set_compare_ranks(work.compare_ranks);
  request.set_find_last_passes(work.find_last_passes);
  return Ask<v1::GetSummaryResponse>(request,
                                     {.limit = work.compare_ranks ? kWorkLimit : kQueryLimit});
}

absl::Status Connection::ForEachResult(v1::ListResultsRequest& request,
                                       absl::FunctionRef<bool(const v1::Result&)> visit,
                                       const Caller& caller) const {
  if (request.page_size() == 0) request.set_page_size(1000);
  while (!caller.Gone()) {
    ABSL_ASSIGN_OR_RETURN(const auto page, Ask<v1::ListResultsResponse>(request, caller));
    request.set_page_token(page.next_page_token());
    if (!std::ranges::all_of(page.results(), visit) || page.last_page()) return absl::OkStatus();
  }
  return ReaderHasGone();
}

absl::StatusOr<v1::GetCallResponse> Connection::Call(const std::string& run,
                                                     const v1::CallId& id) const {
  auto request = About<v1::GetCallRequest>(run);
  *request.mutable_id() = id;
  return Ask<v1::GetCallResponse>(request);
}

absl::StatusOr<v1::Expectation> Connection::Explain(const std::string& run,
                                                    const v1::CallId& id) const {
  auto request = About<v1::ExplainCallRequest>(run);
  *request.mutable_id() = id;
  ABSL_ASSIGN_OR_RETURN(const auto response,
                        Ask<v1::ExplainCallResponse>(request, {.limit = kWorkLimit}));
  return response.expectation();
}

absl::StatusOr<v1::RecheckResponse> Connection::Recheck(const std::string& run,
                                                        const v1::Policy& policy) const {
  auto request = About<v1::RecheckRequest>(run);
  *request.mutable_policy() = policy;
  return Ask<v1::RecheckResponse>(request, {.limit = kWorkLimit});
}

absl::Status Connection::ReadChunks(const std::string& run, const std::string& digests,
                                    absl::FunctionRef<void(const v1::Chunk&)> take) const {
  auto request = About<v1::ReadChunksRequest>(run);
  request.set_digests(digests);
  return Visit<v1::ReadChunksResponse>(request, [&](const v1::ReadChunksResponse& response) {
    return std::ranges::for_each(response.chunks(), take), true;
  });
}

std::vector<v1::Run> LatestJobs(std::vector<v1::Run> jobs) {
  std::ranges::stable_sort(jobs, std::greater(), &v1::Run::started_unix_micros);
  std::set<std::string> seen;
  std::erase_if(jobs, [&](const v1::Run& job) { return !seen.insert(job.name()).second; });
  std::ranges::reverse(jobs);
  return jobs;
}

}  // namespace probe
