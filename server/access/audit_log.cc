#include "server/access/audit_log.h"

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/net/certificate.h"
#include "common/net/openssl_types.h"
#include "common/record/jobs.h"
#include "google/protobuf/util/json_util.h"
#include "grpcpp/impl/proto_utils.h"
#include "probe/v1/access.pb.h"
#include "probe/v1/ingest.pb.h"
#include "server/access/open_calls.h"
#include "server/access/rules.h"
#include "server/log.h"

namespace probe {
namespace {

using grpc::experimental::InterceptionHookPoints;

// It is believed only in the methods that only the servers of the group may call.
constexpr const char* kCallerKey = "probe-caller-bin";
constexpr size_t kMostFieldBytes = 4096;

struct Identity {
  bool tls = false;
  Holder holder;
  std::string address;

  static Identity Of(const grpc::ServerContextBase& context) {
    Identity caller{.address = context.peer()};
    const auto peer = context.auth_context();
    const auto chain = ParseCertificates(peer == nullptr ? "" : ChainOf(*peer), "");
    caller.tls = chain.ok() && !chain->empty();
    if (caller.tls) caller.holder = Holder::Of(chain->front().get());
    return caller;
  }

  std::string Text() const { return tls ? holder.Text() : "a client without TLS at " + address; }
};

// What was asked for.
struct Request {
  std::string_view action;
  std::string run;   // Empty if the request is about the whole store.
  std::string json;  // The whole request.
};

std::string Shortened(std::string_view text) {
  return absl::StrCat(text.substr(0, kMostFieldBytes), text.size() > kMostFieldBytes ? "..." : "");
}

const std::string& ActionOf(const Method& method) {
  return method.options().GetExtension(v1::audit);
}

Request Describe(std::string_view action, const Message& message) {
  Request request{action};
  const auto* run = message.GetDescriptor()->FindFieldByName("run");
  if (run != nullptr && run->type() == google::protobuf::FieldDescriptor::TYPE_STRING) {
    request.run = Shortened(message.GetReflection()->GetString(message, run));
  }
  google::protobuf::util::MessageToJsonString(message, &request.json,
                                              {.preserve_proto_field_names = true})
      .IgnoreError();
  request.json = Shortened(request.json);
  return request;
}

// `bytes` is the call's first message. The copy shares its memory, and parsing empties it.
Request Describe(const Method& method, grpc::ByteBuffer bytes) {
  const std::unique_ptr<Message> first = NewMessage(*method.input_type());
  if (!grpc::SerializationTraits<Message>::Deserialize(&bytes, first.get()).ok()) {
    return {ActionOf(method)};
  }
  auto* const upload = google::protobuf::DynamicCastMessage<v1::UploadRequest>(first.get());
  if (upload == nullptr) return Describe(ActionOf(method), *first);
  v1::Hello& hello = *upload->mutable_hello();
  // The token would let a reader of the log continue the stream.
  hello.clear_token();
  hello.clear_environment();
  return Describe(ActionOf(method), hello);
}

class AuditInterceptor final : public grpc::experimental::Interceptor {
 public:
  AuditInterceptor(const Method& method, const grpc::ServerContextBase& context)
      : method_(method), context_(context) {}

  // A stream's reads and its status may come on different threads.
  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::POST_RECV_MESSAGE)) {
      absl::MutexLock lock(mu_);
      const void* const message = batch->GetRecvMessage();
      if (message != nullptr && std::exchange(awaits_request_, false)) LogRequest(message);
    }
    if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::PRE_SEND_STATUS)) {
      absl::MutexLock lock(mu_);
      awaits_request_ = false;  // The context may be gone after this.
      if (const grpc::Status status = batch->GetSendStatus(); request_ && !status.ok()) {
        Write(Level::kWarning, "request_failed",
              absl::StrCat(" has failed: ", Shortened(status.error_message())));
      }
    }
    batch->Proceed();
  }

 private:
  // The handler of every method that is logged takes its messages as bytes.
  void LogRequest(const void* message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    request_ = Describe(method_, *static_cast<const grpc::ByteBuffer*>(message));
    const auto named = context_.client_metadata().find(kCallerKey);
    if (method_.options().GetExtension(v1::role) == v1::ROLE_PEER &&
        named != context_.client_metadata().end()) {
      on_behalf_of_ = Shortened({named->second.data(), named->second.size()});
    }
    caller_ = Identity::Of(context_);
    Write(Level::kInfo, "requested", "");
  }

  void Write(Level level, std::string_view event, std::string_view ending) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    const std::string& run = request_->run;
    const JobNameParts named = SplitJobName(run).value_or(JobNameParts{run});
    LogEvent(level, event,
             absl::StrCat(request_->action, run.empty() ? "" : " for the run \"" + run + "\"",
                          " requested by ", caller_.Text(),
                          on_behalf_of_.empty() ? "" : " on behalf of ", on_behalf_of_, ending),
             {{"action", request_->action},
              {"run", named.run},
              {"job", named.id},
              {"tls", caller_.tls ? "yes" : "no"},
              {"certificate", caller_.holder.name},
              {"serial", caller_.holder.serial},
              {"peer", caller_.address},
              {"on_behalf_of", on_behalf_of_},
              {"request", request_->json}});
  }

  const Method& method_;
  const grpc::ServerContextBase& context_;
  absl::Mutex mu_;
  bool awaits_request_ ABSL_GUARDED_BY(mu_) = true;
  std::optional<Request> request_ ABSL_GUARDED_BY(mu_);
  Identity caller_ ABSL_GUARDED_BY(mu_);
  std::string on_behalf_of_ ABSL_GUARDED_BY(mu_);
};

class Factory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* info) override {
    const Method* const method = MethodAt(info->method() == nullptr ? "" : info->method());
    if (method == nullptr || ActionOf(*method).empty()) return nullptr;
    return new AuditInterceptor(*method, *info->server_context());
  }
};

}  // namespace

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewAuditInterceptors() {
  return std::make_unique<Factory>();
}

void ForwardCaller(const Method& method, const grpc::ServerContextBase& from,
                   grpc::ClientContext& to) {
  if (ActionOf(method).empty()) return;
  to.AddMetadata(kCallerKey, Shortened(Identity::Of(from).Text()));
}

}  // namespace probe
