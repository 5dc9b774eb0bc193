// Queries is the one interface through which anything asks about a run. A request is a protobuf
// message, and its type says what is asked, as in `queries.Ask<v1::GetCallResponse>(caller,
// request)`.
//
// It has four implementations. The QueryEngine answers users' requests by asking shards; a shard
// answers those of ShardService from a store or a dump; and a Connection or a PeerShard passes
// requests on to another process. docs/architecture.md follows a query through them.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "comparator/analysis/run_source.h"
#include "google/protobuf/message.h"
#include "probe/v1/query.pb.h"

namespace grpc {
class ServerContext;
}  // namespace grpc

namespace probe {

using Message = google::protobuf::Message;

// Receives one response, and may move from it. It returns false to have the answer stop.
template <typename Response>
using Reply = absl::FunctionRef<bool(Response&)>;

// The status of an answer that was stopped by its Reply, or because its caller had gone.
inline absl::Status ReaderHasGone() { return absl::CancelledError("the reader has gone"); }

// Passes `response` to `reply`, and returns ReaderHasGone if that wants no more.
template <typename Response>
absl::Status Send(Reply<Response> reply, Response& response) {
  return reply(response) ? absl::OkStatus() : ReaderHasGone();
}

// Who waits for an answer. Every field is optional.
struct Caller {
  // Whether the work can stop, because nobody waits for it any more.
  bool Gone() const;

  // The RPC that is being answered. If it is cancelled, so are the RPCs that are made for it.
  grpc::ServerContext* rpc = nullptr;
  // The same for a caller that is no RPC. It is called now and then, from any thread.
  std::function<bool()> has_gone;
  // How long another process may take over one request.
  absl::Duration limit = absl::InfiniteDuration();
  // Is told, in one line that names the file, of each part of a dump that cannot be read.
  std::function<void(const std::string&)> warn;
};

// Thread-safe.
class Queries {
 public:
  virtual ~Queries() = default;

  // Passes each response to `reply`, on this thread, and returns when the answer has ended. A
  // request that is not streamed has exactly one response, unless it fails.
  virtual absl::Status Answer(const Caller& caller, const Message& request,
                              Reply<Message> reply) const = 0;

  // Opens a run's records, of the ranks, attempts and steps of `filter`, for an analysis to read.
  // By default they are fetched a page at a time through Answer. This object must outlive the
  // source.
  virtual absl::StatusOr<std::unique_ptr<RunSource>> OpenSource(const Caller& caller,
                                                                const std::string& run,
                                                                const v1::Filter& filter) const;

  // These two are Answer with the type of the response, which must be the one that the request's
  // RPC declares.
  template <typename Response>
  absl::Status Stream(const Caller& caller, const Message& request, Reply<Response> reply) const {
    return Answer(caller, request, [&](Message& response) {
      return reply(google::protobuf::DynamicCastMessage<Response>(response));
    });
  }
  template <typename Response>
  absl::StatusOr<Response> Ask(const Caller& caller, const Message& request) const {
    Response only;
    ABSL_RETURN_IF_ERROR(Stream<Response>(caller, request, [&](Response& response) {
      only = std::move(response);
      return true;
    }));
    return only;
  }
};

}  // namespace probe
