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
#include "probe/v1/ingest.pb.h"
#include "probe/v1/peers.pb.h"
#include "server/access/open_calls.h"
#include "server/access/rules.h"
#include "server/log.h"

namespace probe {
namespace {

using google::protobuf::Message;
using grpc::experimental::InterceptionHookPoints;

constexpr std::string_view kPeerMethod = "/probe.v1.PeerService/Ask";
// Its handlers take their messages as bytes.
constexpr std::string_view kIngestService = "/probe.v1.IngestService/";
// It is believed only in kPeerMethod, which only the servers of the group may call.
constexpr const char* kCallerKey = "probe-caller-bin";
constexpr size_t kMostFieldBytes = 4096;

struct Caller {
  bool tls = false;
  Holder holder;
  std::string address;

  static Caller Of(const grpc::ServerContextBase& context) {
    Caller caller{.address = context.peer()};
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

// `bytes` is the stream's first message. The copy shares its memory, and parsing empties it.
Request DescribeUpload(std::string_view action, grpc::ByteBuffer bytes) {
  v1::UploadRequest first;
  if (!grpc::SerializationTraits<v1::UploadRequest>::Deserialize(&bytes, &first).ok()) {
    return {action};
  }
  v1::Hello& hello = *first.mutable_hello();
  // The token would let a reader of the log continue the stream.
  hello.clear_token();
  hello.clear_environment();
  return Describe(action, hello);
}

// Returns nothing for a question that is not logged, as most are not.
std::optional<Request> DescribeQuestion(const v1::AskRequest& asked) {
  const std::string_view action = ActionOfRequest(asked.question());
  if (action.empty()) return std::nullopt;
  const auto* type =
      google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(asked.question());
  const std::unique_ptr<Message> question(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
  return question->ParseFromString(asked.body()) ? Describe(action, *question) : Request{action};
}

class AuditInterceptor final : public grpc::experimental::Interceptor {
 public:
  explicit AuditInterceptor(grpc::experimental::ServerRpcInfo& info)
      : method_(info.method()), context_(*info.server_context()) {}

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
  // `message` has the type that the method's handler takes.
  void LogRequest(const void* message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (method_ == kPeerMethod) {
      request_ = DescribeQuestion(*static_cast<const v1::AskRequest*>(message));
      const auto named = context_.client_metadata().find(kCallerKey);
      if (named != context_.client_metadata().end()) {
        on_behalf_of_ = Shortened({named->second.data(), named->second.size()});
      }
    } else if (method_.starts_with(kIngestService)) {
      request_ = DescribeUpload(ActionOf(method_), *static_cast<const grpc::ByteBuffer*>(message));
    } else {
      request_ = Describe(ActionOf(method_), *static_cast<const Message*>(message));
    }
    if (!request_) return;
    caller_ = Caller::Of(context_);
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

  const std::string method_;
  const grpc::ServerContextBase& context_;
  absl::Mutex mu_;
  bool awaits_request_ ABSL_GUARDED_BY(mu_) = true;
  std::optional<Request> request_ ABSL_GUARDED_BY(mu_);
  Caller caller_ ABSL_GUARDED_BY(mu_);
  std::string on_behalf_of_ ABSL_GUARDED_BY(mu_);
};

class Factory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* info) override {
    const std::string_view method = info->method() == nullptr ? "" : info->method();
    return method == kPeerMethod || !ActionOf(method).empty() ? new AuditInterceptor(*info)
                                                              : nullptr;
  }
};

}  // namespace

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewAuditInterceptors() {
  return std::make_unique<Factory>();
}

void ForwardCaller(std::string_view request_type, const grpc::ServerContextBase& from,
                   grpc::ClientContext& to) {
  if (ActionOfRequest(request_type).empty()) return;
  to.AddMetadata(kCallerKey, Shortened(Caller::Of(from).Text()));
}

}  // namespace probe
