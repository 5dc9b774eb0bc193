// Serves a Queries over gRPC. Each method of a service takes its types from the proto file, parses
// its request and hands that to Queries::Answer, so no method has code of its own here.
#pragma once

#include <functional>
#include <list>
#include <string>

#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_builder.h"
#include "query/rpc.h"

namespace probe {

// One gRPC service for each of `services`. It must outlive the server that it is registered with.
class QueryServices {
 public:
  // Is called before each request is read. An error refuses the call.
  using Admit = std::function<absl::Status(grpc::ServerContext&)>;

  // `queries` must outlive this object.
  QueryServices(Services services, const Queries& queries, const Admit& admit = {});
  ~QueryServices();

  void RegisterWith(grpc::ServerBuilder& builder);

 private:
  class Service;

  std::list<Service> services_;
};

}  // namespace probe
