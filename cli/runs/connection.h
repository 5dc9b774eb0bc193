// A Connection is how the `probe` command asks about runs. It leads to a server's query engine, or
// to an engine in this process that reads a dump, and has a short form of the commonest requests.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "query/remote_queries.h"

namespace probe {

// How long a server may take over an ordinary request, and over one that replays a call or reads a
// whole run.
inline constexpr absl::Duration kQueryLimit = absl::Minutes(2);
inline constexpr absl::Duration kWorkLimit = absl::Hours(2);

// "HOST:PORT", with the usual port if `address` has none.
absl::StatusOr<std::string> WithPort(const std::string& address);

// Copies share what they lead to. Thread-safe. Errors are in words for a user.
class Connection {
 public:
  // `endpoint.address` may lack its port.
  static absl::StatusOr<Connection> Open(Endpoint endpoint);
  // Every run's name means the dump. The arguments are as for FolderShard.
  static Connection ToDump(const std::filesystem::path& path,
                           const std::filesystem::path& stack_file = {});

  // A copy on which a run's name keeps meaning the job that it meant when it was first used.
  Connection Pinning() const;

  const Queries& queries() const { return *queries_; }
  // The server itself, with no pinning. Null for a dump.
  const RemoteQueries* remote() const { return remote_.get(); }
  // These two are for a server's services that are not queries.
  const Endpoint& endpoint() const { return remote_->endpoint(); }
  const std::shared_ptr<grpc::Channel>& channel() const { return remote_->channel(); }

  template <typename Response>
  absl::StatusOr<Response> Ask(const Message& request,
                               const Caller& caller = {.limit = kQueryLimit}) const {
    return queries_->Ask<Response>(caller, request);
  }
  // Visits the responses to the last, or until `visit` returns false, which is no error.
  template <typename Response>
  absl::Status Visit(const Message& request, Reply<Response> visit,
                     const Caller& caller = {}) const {
    bool wanted = true;
    const absl::Status status = queries_->Stream<Response>(
        caller, request, [&](Response& response) { return wanted = visit(response); });
    return wanted ? status : absl::OkStatus();
  }
  // Likewise, until `take` returns an error, which is then returned.
  template <typename Response>
  absl::Status Consume(const Message& request,
                       absl::FunctionRef<absl::Status(Response&)> take) const {
    absl::Status taken;
    ABSL_RETURN_IF_ERROR(Visit<Response>(
        request, [&](Response& response) { return (taken = take(response)).ok(); }));
    return taken;
  }

  // Every job of every run.
  absl::StatusOr<std::vector<v1::Run>> Runs() const;
  absl::StatusOr<v1::FindJobResponse> Job(const std::string& run) const;
  absl::StatusOr<v1::ListAttemptsResponse> Attempts(const std::string& run) const;
  // The flags of GetSummaryRequest, which cost the server more than a poll should.
  struct SummaryWork {
    bool compare_ranks;
    bool find_last_passes;
  };
  absl::StatusOr<v1::GetSummaryResponse> Summary(const std::string& run, const v1::Filter& filter,
                                                 SummaryWork work = {}) const;

  // Visits results to the last page, or until `visit` returns false. Leaves in `request` the token
  // with which to go on.
  absl::Status ForEachResult(v1::ListResultsRequest& request,
                             absl::FunctionRef<bool(const v1::Result&)> visit,
                             const Caller& caller = {.limit = kQueryLimit}) const;
  absl::StatusOr<v1::GetCallResponse> Call(const std::string& run, const v1::CallId& id) const;
  absl::StatusOr<v1::Expectation> Explain(const std::string& run, const v1::CallId& id) const;
  absl::StatusOr<v1::RecheckResponse> Recheck(const std::string& run,
                                              const v1::Policy& policy) const;
  absl::Status ReadChunks(const std::string& run, const std::string& digests,
                          absl::FunctionRef<void(const v1::Chunk&)> take) const;

 private:
  Connection(std::shared_ptr<const Queries> queries, std::shared_ptr<const RemoteQueries> remote)
      : queries_(std::move(queries)), remote_(std::move(remote)) {}

  std::shared_ptr<const Queries> queries_;
  std::shared_ptr<const RemoteQueries> remote_;
};

// Of the jobs of each run, the latest. The result is in order of starting time.
std::vector<v1::Run> LatestJobs(std::vector<v1::Run> jobs);

}  // namespace probe
