// Peers holds a gRPC channel to each server of the group, and sends one question over it.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cluster/answers.h"
#include "server/cluster/ticket_times.h"

namespace probe {

// Thread-safe. Servers are known by their ordinals, and this one is asked without the network.
class Peers {
 public:
  // `like` says how to connect, to any address. `own` must outlive this.
  Peers(const std::vector<std::string>& addresses, size_t ordinal, const Endpoint& like,
        const Answers& own);

  size_t size() const { return links_.size(); }
  size_t ordinal() const { return ordinal_; }
  const std::string& address(size_t server) const { return links_[server]->address; }
  // "server 1 of 3 (probe-1:59208)".
  std::string Name(size_t server) const;
  TicketClock& ticket_clock() { return ticket_clock_; }

  // Passes on the answer's messages until `take` returns false, which gives Cancelled. Unavailable,
  // with its name, if the server cannot be asked or has not finished within `limit`. The question
  // ends with the query of `context`; without one, with Stop.
  absl::Status Ask(size_t server, grpc::ServerContext* context,
                   const google::protobuf::Message& question, absl::Duration limit,
                   Reply<std::string> take);

  // Ends the questions that belong to no query, and refuses later ones.
  void Stop();

 private:
  struct Link {
    const std::string address;
    absl::Mutex mu;
    Endpoint endpoint ABSL_GUARDED_BY(mu);
    std::shared_ptr<grpc::Channel> channel ABSL_GUARDED_BY(mu);
    absl::Time opened ABSL_GUARDED_BY(mu);
  };

  static absl::StatusOr<std::shared_ptr<grpc::Channel>> ChannelOf(Link& link);
  absl::Status Call(size_t server, grpc::ClientContext& call, const v1::AskRequest& request,
                    Reply<std::string> take);
  absl::Status CannotAsk(size_t server, std::string_view why) const;

  const size_t ordinal_;
  const Answers& own_;
  std::vector<std::unique_ptr<Link>> links_;
  TicketClock ticket_clock_;
  absl::Mutex mu_;
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
  std::set<grpc::ClientContext*> background_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
