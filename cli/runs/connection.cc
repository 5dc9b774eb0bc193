#include "cli/runs/connection.h"

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/config/client_config.h"
#include "common/record/jobs.h"

namespace probe {
namespace {

constexpr absl::Duration kQueryLimit = absl::Minutes(2);
// For what replays a call or reads a whole run.
constexpr absl::Duration kWorkLimit = absl::Hours(2);

}  // namespace

struct Connection::Pins {
  absl::Mutex mu;
  // By the name that was given.
  std::map<std::string, v1::FindJobResponse> jobs ABSL_GUARDED_BY(mu);
};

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
  return Connection(std::move(endpoint), *channel);
}

template <typename Request, typename Response>
absl::StatusOr<Response> Connection::Ask(grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                                      const Request&, Response*),
                                         const Request& request, absl::Duration limit) const {
  ABSL_ASSIGN_OR_RETURN(const Request addressed, Addressed(request));
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + limit));
  Response response;
  ABSL_RETURN_IF_ERROR(endpoint_.Explain(((*stub_).*method)(&context, addressed, &response)));
  return response;
}

Connection Connection::Pinning() const {
  Connection copy = *this;
  copy.pins_ = std::make_shared<Pins>();
  return copy;
}

absl::StatusOr<v1::FindJobResponse> Connection::Job(const std::string& run) const {
  v1::FindJobRequest request;
  request.set_run(run);
  if (pins_ == nullptr) return Ask(&Stub::FindJob, request, kQueryLimit);
  absl::MutexLock lock(pins_->mu);
  auto known = pins_->jobs.find(run);
  if (known == pins_->jobs.end()) {
    ABSL_ASSIGN_OR_RETURN(
        auto found, Connection(endpoint_, channel_).Ask(&Stub::FindJob, request, kQueryLimit));
    // The answer is kept, so its clock is turned into an offset that stays true.
    found.set_unix_micros(found.unix_micros() - absl::ToUnixMicros(absl::Now()));
    known = pins_->jobs.emplace(run, std::move(found)).first;
  }
  v1::FindJobResponse found = known->second;
  found.set_unix_micros(found.unix_micros() + absl::ToUnixMicros(absl::Now()));
  return found;
}

absl::StatusOr<std::string> Connection::NameFor(const std::string& run) const {
  ABSL_RETURN_IF_ERROR(ValidateRunOrJobName(run));
  if (pins_ == nullptr || SplitJobName(run)) return run;
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, Job(run));
  return JobName(found.run(), found.job());
}

absl::StatusOr<std::vector<v1::Run>> Connection::Runs() const {
  std::vector<v1::Run> runs;
  v1::ListRunsRequest request;
  do {
    ABSL_ASSIGN_OR_RETURN(const auto page, Ask(&Stub::ListRuns, request, kQueryLimit));
    runs.insert(runs.end(), page.runs().begin(), page.runs().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return runs;
}

absl::StatusOr<v1::GetSummaryResponse> Connection::Summary(const std::string& run,
                                                           const v1::Filter& filter) const {
  v1::GetSummaryRequest request;
  request.set_run(run);
  *request.mutable_filter() = filter;
  return Ask(&Stub::GetSummary, request, kQueryLimit);
}

absl::StatusOr<v1::GetSummaryResponse> Connection::SummaryAfterComparingRanks(
    const std::string& run, const v1::Filter& filter) const {
  v1::GetSummaryRequest request;
  request.set_run(run);
  *request.mutable_filter() = filter;
  request.set_compare_ranks(true);
  return Ask(&Stub::GetSummary, request, kWorkLimit);
}

absl::StatusOr<v1::FindFirstNanResponse> Connection::FindFirstNan(
    const v1::FindFirstNanRequest& request) const {
  return Ask(&Stub::FindFirstNan, request, kWorkLimit);
}

absl::StatusOr<v1::CheckRanksResponse> Connection::CheckRanks(
    const v1::CheckRanksRequest& request) const {
  return Ask(&Stub::CheckRanks, request, kWorkLimit);
}

absl::Status Connection::ForEachResult(v1::ListResultsRequest& request,
                                       absl::FunctionRef<bool(const v1::Result&)> visit) const {
  if (request.page_size() == 0) request.set_page_size(1000);
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const auto page, Ask(&Stub::ListResults, request, kQueryLimit));
    request.set_page_token(page.next_page_token());
    if (!std::ranges::all_of(page.results(), visit) || page.last_page()) return absl::OkStatus();
  }
}

absl::StatusOr<v1::GetCallResponse> Connection::Call(const std::string& run,
                                                     const v1::CallId& id) const {
  v1::GetCallRequest request;
  request.set_run(run);
  *request.mutable_id() = id;
  return Ask(&Stub::GetCall, request, kQueryLimit);
}

absl::StatusOr<v1::Expectation> Connection::Explain(const std::string& run,
                                                    const v1::CallId& id) const {
  v1::ExplainCallRequest request;
  request.set_run(run);
  *request.mutable_id() = id;
  ABSL_ASSIGN_OR_RETURN(const auto response, Ask(&Stub::ExplainCall, request, kWorkLimit));
  return response.expectation();
}

template <typename Request, typename Response>
absl::Status Connection::Stream(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(
                                    grpc::ClientContext*, const Request&),
                                const Request& request,
                                absl::FunctionRef<bool(const Response&)> visit) const {
  ABSL_ASSIGN_OR_RETURN(const Request addressed, Addressed(request));
  grpc::ClientContext context;
  const auto stream = ((*stub_).*method)(&context, addressed);
  bool wanted = true;
  for (Response page; stream->Read(&page);) {
    if (wanted) wanted = visit(page);
    if (!wanted) context.TryCancel();
  }
  const grpc::Status status = stream->Finish();
  return wanted ? endpoint_.Explain(status) : absl::OkStatus();
}

absl::Status Connection::ReadCalls(
    const v1::ReadCallsRequest& request,
    absl::FunctionRef<bool(const v1::ReadCallsResponse&)> visit) const {
  return Stream(&Stub::ReadCalls, request, visit);
}

absl::Status Connection::ListSteps(
    const v1::ListStepsRequest& request,
    absl::FunctionRef<bool(const v1::ListStepsResponse&)> visit) const {
  return Stream(&Stub::ListSteps, request, visit);
}

absl::Status Connection::Compare(const v1::CompareRequest& request,
                                 absl::FunctionRef<bool(const v1::CompareResponse&)> visit) const {
  v1::CompareRequest addressed = request;
  ABSL_ASSIGN_OR_RETURN(*addressed.mutable_tested(), NameFor(request.tested()));
  ABSL_ASSIGN_OR_RETURN(*addressed.mutable_reference(), NameFor(request.reference()));
  return Stream(&Stub::Compare, addressed, visit);
}

absl::Status Connection::ReadChunks(const std::string& run, const std::string& digests,
                                    absl::FunctionRef<void(const v1::Chunk&)> take) const {
  v1::ReadChunksRequest request;
  ABSL_ASSIGN_OR_RETURN(*request.mutable_run(), NameFor(run));
  request.set_digests(digests);
  grpc::ClientContext context;
  const auto stream = stub_->ReadChunks(&context, request);
  for (v1::ReadChunksResponse response; stream->Read(&response);) {
    std::ranges::for_each(response.chunks(), take);
  }
  return endpoint_.Explain(stream->Finish());
}

absl::Status Connection::ExportRun(
    const std::string& run, absl::FunctionRef<absl::Status(const v1::UploadRequest&)> take) const {
  v1::ExportRunRequest request;
  ABSL_ASSIGN_OR_RETURN(*request.mutable_run(), NameFor(run));
  grpc::ClientContext context;
  const auto stream = stub_->ExportRun(&context, request);
  absl::Status status;
  for (v1::UploadRequest message; stream->Read(&message);) {
    if (status.ok()) status = take(message);
    if (!status.ok()) context.TryCancel();
  }
  status.Update(endpoint_.Explain(stream->Finish()));
  return status;
}

absl::StatusOr<v1::RecheckResponse> Connection::Recheck(const std::string& run,
                                                        const v1::Policy& policy) const {
  v1::RecheckRequest request;
  request.set_run(run);
  *request.mutable_policy() = policy;
  return Ask(&Stub::Recheck, request, kWorkLimit);
}

absl::StatusOr<uint32_t> Connection::Control(const std::string& run,
                                             const v1::Control& control) const {
  v1::ControlRunRequest request;
  request.set_run(run);
  *request.mutable_control() = control;
  ABSL_ASSIGN_OR_RETURN(const auto response, Ask(&Stub::ControlRun, request, kQueryLimit));
  return response.ranks();
}

std::vector<v1::Run> LatestJobs(std::vector<v1::Run> jobs) {
  std::ranges::stable_sort(jobs, std::greater(), &v1::Run::started_unix_micros);
  std::set<std::string> seen;
  std::erase_if(jobs, [&](const v1::Run& job) { return !seen.insert(job.name()).second; });
  std::ranges::reverse(jobs);
  return jobs;
}

}  // namespace probe
