// A Connection calls a server's query service, and turns gRPC's errors into messages for a user.
#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "common/net/channel.h"
#include "probe/v1/query.grpc.pb.h"

namespace probe {

// "HOST:PORT", with the usual port if `address` has none.
absl::StatusOr<std::string> WithPort(const std::string& address);

class Connection {
 public:
  // `endpoint.address` may lack its port.
  static absl::StatusOr<Connection> Open(Endpoint endpoint);

  // A copy on which a run's name keeps meaning the job that it meant when it was first used, so
  // that the questions of one command never mix two jobs.
  Connection Pinning() const;
  // The name to put in a request. InvalidArgument if `run` can name no run and no job.
  absl::StatusOr<std::string> NameFor(const std::string& run) const;
  template <typename Request>
  absl::StatusOr<Request> Addressed(Request request) const {
    if constexpr (requires { request.run(); }) {
      ABSL_ASSIGN_OR_RETURN(*request.mutable_run(), NameFor(request.run()));
    }
    return request;
  }

  // Every job of every run.
  absl::StatusOr<std::vector<v1::Run>> Runs() const;
  absl::StatusOr<v1::FindJobResponse> Job(const std::string& run) const;
  absl::StatusOr<v1::GetSummaryResponse> Summary(const std::string& run,
                                                 const v1::Filter& filter) const;
  // Visits results to the last page, or until `visit` returns false. Leaves in `request` the token
  // with which to go on.
  absl::Status ForEachResult(v1::ListResultsRequest& request,
                             absl::FunctionRef<bool(const v1::Result&)> visit) const;
  absl::StatusOr<v1::GetCallResponse> Call(const std::string& run, const v1::CallId& id) const;
  absl::StatusOr<v1::Expectation> Explain(const std::string& run, const v1::CallId& id) const;
  // Visits pages to the last, or until `visit` returns false.
  absl::Status ReadCalls(const v1::ReadCallsRequest& request,
                         absl::FunctionRef<bool(const v1::ReadCallsResponse&)> visit) const;
  absl::Status ListSteps(const v1::ListStepsRequest& request,
                         absl::FunctionRef<bool(const v1::ListStepsResponse&)> visit) const;
  absl::Status Compare(const v1::CompareRequest& request,
                       absl::FunctionRef<bool(const v1::CompareResponse&)> visit) const;
  absl::Status ReadChunks(const std::string& run, const std::string& digests,
                          absl::FunctionRef<void(const v1::Chunk&)> take) const;
  // Stops at the first error of `take`.
  absl::Status ExportRun(const std::string& run,
                         absl::FunctionRef<absl::Status(const v1::UploadRequest&)> take) const;
  absl::StatusOr<v1::RecheckResponse> Recheck(const std::string& run,
                                              const v1::Policy& policy) const;
  // Returns how many ranks the order is for.
  absl::StatusOr<uint32_t> Control(const std::string& run, const v1::Control& control) const;

  // The summary, once the server has compared the ranks in every step that it can.
  absl::StatusOr<v1::GetSummaryResponse> SummaryAfterComparingRanks(const std::string& run,
                                                                    const v1::Filter& filter) const;
  absl::StatusOr<v1::FindFirstNanResponse> FindFirstNan(
      const v1::FindFirstNanRequest& request) const;
  absl::StatusOr<v1::CheckRanksResponse> CheckRanks(const v1::CheckRanksRequest& request) const;

  // For the server's other services.
  const Endpoint& endpoint() const { return endpoint_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

 private:
  using Stub = v1::QueryService::Stub;
  Connection(Endpoint endpoint, const std::shared_ptr<grpc::Channel>& channel)
      : endpoint_(std::move(endpoint)),
        channel_(channel),
        stub_(v1::QueryService::NewStub(channel)) {}

  template <typename Request, typename Response>
  absl::StatusOr<Response> Ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                            Response*),
                               const Request& request, absl::Duration limit) const;

  // Visits the responses to the last, or until `visit` returns false.
  template <typename Request, typename Response>
  absl::Status Stream(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(
                          grpc::ClientContext*, const Request&),
                      const Request& request, absl::FunctionRef<bool(const Response&)> visit) const;

  struct Pins;

  Endpoint endpoint_;
  std::shared_ptr<Pins> pins_;  // Null unless it is pinning.
  std::shared_ptr<grpc::Channel> channel_;
  std::shared_ptr<Stub> stub_;
};

// Of the jobs of each run, the latest. The result is in order of starting time.
std::vector<v1::Run> LatestJobs(std::vector<v1::Run> jobs);

}  // namespace probe
