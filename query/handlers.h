// A table of the functions that answer requests, found by the type of the request. The engine and
// the store's shard each keep one, so that adding a query means writing one function.
#pragma once

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "query/queries.h"

namespace probe {

// `Context` is what every handler is given besides its request. Thread-safe once it is filled.
template <typename Context>
class Handlers {
 public:
  // Adds the handler of a request that has one response.
  template <typename Request, typename Response>
  void Add(absl::StatusOr<Response> (*handler)(Context&, const Request&)) {
    by_type_[Request::descriptor()] = [handler](Context& context, const Message& request,
                                                Reply<Message> reply) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(Response response,
                            handler(context, google::protobuf::DownCastMessage<Request>(request)));
      return Send<Message>(reply, response);
    };
  }

  // Adds the handler of a request whose answer is streamed.
  template <typename Request, typename Response>
  void Add(absl::Status (*handler)(Context&, const Request&, Reply<Response>)) {
    by_type_[Request::descriptor()] = [handler](Context& context, const Message& request,
                                                Reply<Message> reply) {
      return handler(context, google::protobuf::DownCastMessage<Request>(request), reply);
    };
  }

  bool Has(const Message& request) const { return by_type_.contains(request.GetDescriptor()); }

  // As Queries::Answer. Unimplemented if no handler takes the request.
  absl::Status Answer(Context& context, const Message& request, Reply<Message> reply) const {
    const auto handler = by_type_.find(request.GetDescriptor());
    if (handler != by_type_.end()) return handler->second(context, request, reply);
    return absl::UnimplementedError(absl::StrCat("nothing answers a ", request.GetTypeName()));
  }

 private:
  absl::flat_hash_map<const google::protobuf::Descriptor*,
                      std::function<absl::Status(Context&, const Message&, Reply<Message>)>>
      by_type_;
};

}  // namespace probe
