// RemoteQueries passes each request on to a server's engine over gRPC, and turns gRPC's errors into
// messages for a user.
#pragma once

#include <memory>

#include "common/net/channel.h"
#include "query/queries.h"

namespace probe {

class RemoteQueries final : public Queries {
 public:
  // `channel` is one that `endpoint` has opened.
  RemoteQueries(Endpoint endpoint, std::shared_ptr<grpc::Channel> channel)
      : endpoint_(std::move(endpoint)), channel_(std::move(channel)) {}

  absl::Status Answer(const Caller& caller, const Message& request,
                      Reply<Message> reply) const override;

  // For the server's services that are not queries.
  const Endpoint& endpoint() const { return endpoint_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

 private:
  const Endpoint endpoint_;
  const std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace probe
