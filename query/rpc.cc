#include "query/rpc.h"

#include <array>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/impl/rpc_method.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/sync_stream.h"
#include "probe/v1/peers.pb.h"

namespace probe {
namespace {

// The service of that name, in the file that defines the message `Neighbour`.
template <typename Neighbour>
const google::protobuf::ServiceDescriptor* ServiceBeside(std::string_view name) {
  return Neighbour::descriptor()->file()->FindServiceByName(name);
}

// Cancels a call once its caller has gone. It has a thread only if the caller can go.
class Canceller {
 public:
  Canceller(const Caller& caller, grpc::ClientContext& context) {
    if (!caller.has_gone) return;
    thread_ = std::jthread([&] {
      while (!ended_.WaitForNotificationWithTimeout(absl::Milliseconds(100))) {
        if (caller.has_gone()) return context.TryCancel();
      }
    });
  }
  ~Canceller() { ended_.Notify(); }

 private:
  absl::Notification ended_;
  std::jthread thread_;
};

}  // namespace

Services EngineServices() {
  static const std::array services = {ServiceBeside<v1::GetCallRequest>("QueryService"),
                                      ServiceBeside<v1::MapRunRequest>("BrowseService"),
                                      ServiceBeside<v1::ListAlertsRequest>("MonitorService"),
                                      ServiceBeside<v1::DeleteRunRequest>("AdminService"),
                                      ServiceBeside<v1::PlaceRequest>("PlacementService")};
  return services;
}

Services ShardServices() {
  static const std::array services = {ServiceBeside<v1::RunInventory>("ShardService")};
  return services;
}

const Method* MethodFor(Services services, const Message& request) {
  const google::protobuf::Descriptor* const type = request.GetDescriptor();
  for (const auto* service : services) {
    for (int i = 0; i < service->method_count(); ++i) {
      if (service->method(i)->input_type() == type) return service->method(i);
    }
  }
  return nullptr;
}

std::string PathOf(const Method& method) {
  return absl::StrCat("/", method.service()->full_name(), "/", method.name());
}

std::unique_ptr<Message> NewMessage(const google::protobuf::Descriptor& type) {
  return std::unique_ptr<Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(&type)->New());
}

std::unique_ptr<grpc::ClientContext> NewCallContext(const Caller& caller) {
  auto context = caller.rpc == nullptr ? std::make_unique<grpc::ClientContext>()
                                       : grpc::ClientContext::FromServerContext(*caller.rpc);
  if (caller.limit != absl::InfiniteDuration()) {
    context->set_deadline(absl::ToChronoTime(absl::Now() + caller.limit));
  }
  return context;
}

std::optional<grpc::Status> CallMethod(grpc::Channel& channel, grpc::ClientContext& context,
                                       const Caller& caller, const Method& method,
                                       const Message& request, Reply<Message> reply) {
  const Canceller canceller(caller, context);
  // On the wire, a method with one response is a stream of one. Generated stubs use these classes.
  const std::string path = PathOf(method);
  const std::unique_ptr<grpc::ClientReader<Message>> stream(
      grpc::internal::ClientReaderFactory<Message>::Create(
          &channel, {path.c_str(), grpc::internal::RpcMethod::SERVER_STREAMING}, &context,
          request));
  const std::unique_ptr<Message> response = NewMessage(*method.output_type());
  bool wanted = true, answered = false;
  while (stream->Read(response.get())) {
    answered = true;
    wanted = wanted && reply(*response);
    if (!wanted) context.TryCancel();
  }
  grpc::Status status = stream->Finish();
  if (!wanted || (!status.ok() && caller.Gone())) return std::nullopt;
  if (status.ok() && !answered && !method.server_streaming()) {
    return grpc::Status(grpc::INTERNAL, "the server's answer is empty or malformed");
  }
  return status;
}

}  // namespace probe
