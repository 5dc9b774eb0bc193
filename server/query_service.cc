#include "server/query_service.h"

#include "common/net/channel.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/support/method_handler.h"
#include "grpcpp/support/sync_stream.h"

namespace probe {

// It is built as gRPC's generated services are, but takes its requests as bytes.
class QueryServices::Service final : public grpc::Service {
 public:
  Service(const google::protobuf::ServiceDescriptor& service, const Queries& queries, Admit admit)
      : queries_(queries), admit_(std::move(admit)) {
    using Kind = grpc::internal::RpcMethod;
    for (int i = 0; i < service.method_count(); ++i) {
      const Method& method = *service.method(i);
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.emplace_back(PathOf(method)).c_str(),
          method.server_streaming() ? Kind::SERVER_STREAMING : Kind::NORMAL_RPC,
          method.server_streaming() ? StreamHandler(method) : SingleHandler(method)));
    }
  }

 private:
  using Bytes = grpc::ByteBuffer;

  grpc::internal::MethodHandler* StreamHandler(const Method& method) {
    return new grpc::internal::ServerStreamingHandler<Service, Bytes, Message>(
        [&method](Service* self, grpc::ServerContext* rpc, const Bytes* request,
                  grpc::ServerWriter<Message>* stream) {
          return self->Answer(method, *rpc, *request,
                              [&](const Message& response) { return stream->Write(response); });
        },
        this);
  }

  grpc::internal::MethodHandler* SingleHandler(const Method& method) {
    return new grpc::internal::RpcMethodHandler<Service, Bytes, Bytes>(
        [&method](Service* self, grpc::ServerContext* rpc, const Bytes* request, Bytes* out) {
          return self->Answer(method, *rpc, *request, [&](const Message& response) {
            bool owned = false;
            return grpc::SerializationTraits<Message>::Serialize(response, out, &owned).ok();
          });
        },
        this);
  }

  // The copy of the bytes shares their memory, and parsing empties it.
  grpc::Status Answer(const Method& method, grpc::ServerContext& rpc, Bytes bytes,
                      Reply<Message> reply) const {
    if (admit_) {
      if (const absl::Status admitted = admit_(rpc); !admitted.ok()) return ToGrpc(admitted);
    }
    const std::unique_ptr<Message> request = NewMessage(*method.input_type());
    if (!grpc::SerializationTraits<Message>::Deserialize(&bytes, request.get()).ok()) {
      return {grpc::INVALID_ARGUMENT, absl::StrCat("the request is no ", request->GetTypeName())};
    }
    return ToGrpc(queries_.Answer({.rpc = &rpc}, *request, reply));
  }

  const Queries& queries_;
  const Admit admit_;
  std::list<std::string> paths_;  // gRPC keeps pointers to these.
};

QueryServices::QueryServices(Services services, const Queries& queries, const Admit& admit) {
  for (const auto* service : services) services_.emplace_back(*service, queries, admit);
}

QueryServices::~QueryServices() = default;

void QueryServices::RegisterWith(grpc::ServerBuilder& builder) {
  for (Service& service : services_) builder.RegisterService(&service);
}

}  // namespace probe
