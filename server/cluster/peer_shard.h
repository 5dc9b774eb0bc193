// A PeerShard is the store of another server of the group, reached through its ShardService.
#pragma once

#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/net/channel.h"
#include "query/queries.h"

namespace probe {

// A server's place in its group, as --ordinal and --peers give it.
struct Seat {
  size_t ordinal = 0;
  size_t servers = 1;
};

// An answer is Unavailable, with the cause, if the server cannot be reached, refuses this one, or
// has not finished within the caller's limit.
class PeerShard final : public Queries {
 public:
  // `seat` is the one that the other server is taken to have.
  PeerShard(Endpoint endpoint, Seat seat) : seat_(seat), endpoint_(std::move(endpoint)) {}

  absl::Status Answer(const Caller& caller, const Message& request,
                      Reply<Message> reply) const override;

 private:
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Channel() const;
  // The error for a call on `channel` that the shard did not answer.
  absl::Status Unanswered(const grpc::Status& ending, const grpc::Channel& channel) const;

  const Seat seat_;
  mutable absl::Mutex mu_;
  const Endpoint endpoint_ ABSL_GUARDED_BY(mu_);
  mutable std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mu_);
  mutable absl::Time opened_ ABSL_GUARDED_BY(mu_);
};

// The other end of a PeerShard's call, on the server whose seat is `own`. It refuses a caller that
// takes this server for another, and otherwise marks the call's status as the shard's own.
absl::Status AdmitPeer(Seat own, grpc::ServerContext& rpc);

}  // namespace probe
