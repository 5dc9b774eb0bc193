#include "query/remote_queries.h"

#include "query/rpc.h"

namespace probe {

absl::Status RemoteQueries::Answer(const Caller& caller, const Message& request,
                                   Reply<Message> reply) const {
  const std::optional<grpc::Status> ending =
      CallMethod(*channel_, *NewCallContext(caller), caller, *MethodFor(EngineServices(), request),
                 request, reply);
  return ending ? endpoint_.Explain(*ending) : ReaderHasGone();
}

}  // namespace probe
