// Carries the requests of Queries over gRPC. The type of a request selects the method, and the
// proto files are the only list of methods, so a new query needs no stub and no service class.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "google/protobuf/descriptor.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "query/queries.h"

namespace probe {

using Method = google::protobuf::MethodDescriptor;
using Services = std::span<const google::protobuf::ServiceDescriptor* const>;

// The services that a QueryEngine answers for users. No two of their methods take the same type.
Services EngineServices();

// ShardService alone.
Services ShardServices();

// The method that takes `request`, or null if there is none.
const Method* MethodFor(Services services, const Message& request);

// The method's name on the wire, such as "/probe.v1.QueryService/ListRuns".
std::string PathOf(const Method& method);

// An empty message of the type.
std::unique_ptr<Message> NewMessage(const google::protobuf::Descriptor& type);

// A context for one call, with the caller's deadline, that is cancelled with the caller's own RPC.
std::unique_ptr<grpc::ClientContext> NewCallContext(const Caller& caller);

// Calls the method, and passes each response to `reply`. The call is cancelled once `reply` returns
// false or the caller has gone, and there is then no status.
std::optional<grpc::Status> CallMethod(grpc::Channel& channel, grpc::ClientContext& context,
                                       const Caller& caller, const Method& method,
                                       const Message& request, Reply<Message> reply);

}  // namespace probe
