#include "server/access/open_calls.h"

#include "google/protobuf/descriptor.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/server_context.h"

namespace probe {

using grpc::experimental::InterceptionHookPoints;

std::string ChainOf(const grpc::AuthContext& context) {
  const auto leaves = context.FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  // The others prove nothing: only the first certificate's key took part in the handshake.
  if (leaves.size() != 1 || leaves[0].empty()) return "";
  std::string chain(leaves[0].begin(), leaves[0].end());
  for (const auto& rest : context.FindPropertyValues(GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME)) {
    chain.append(rest.begin(), rest.end());
  }
  return chain;
}

class OpenCalls::Follower final : public grpc::experimental::Interceptor {
 public:
  Follower(OpenCalls& calls, grpc::experimental::ServerRpcInfo& info)
      : calls_(calls), method_(info.method()), context_(info.server_context()) {}

  ~Follower() override {
    if (ended_) return;
    absl::MutexLock lock(calls_.mu_);
    calls_.open_.erase(this);
  }

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    // Before this the context does not know its peer.
    if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
      const auto peer = context_->auth_context();
      Call call{context_, peer == nullptr ? "" : ChainOf(*peer)};
      absl::MutexLock lock(calls_.mu_);
      calls_.open_[this] = std::move(call);
    }
    // Every call sends a status, even a cancelled one. Its context may be gone before this object.
    if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::PRE_SEND_STATUS)) {
      const auto code = static_cast<absl::StatusCode>(batch->GetSendStatus().error_code());
      absl::MutexLock lock(calls_.mu_);
      calls_.open_.erase(this);
      ++calls_.endings_[{method_, code}];
      ended_ = true;
    }
    batch->Proceed();
  }

 private:
  OpenCalls& calls_;
  const std::string method_;
  grpc::ServerContextBase* const context_;
  bool ended_ = false;
};

class OpenCalls::Factory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit Factory(OpenCalls& calls) : calls_(calls) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* info) override {
    // A client may name any method, and the counts must not grow with that.
    const google::protobuf::DescriptorPool& pool =
        *google::protobuf::DescriptorPool::generated_pool();
    std::string name = info->method() == nullptr ? "" : info->method();
    std::ranges::replace(name, '/', '.');
    if (name.empty() || pool.FindMethodByName(name.substr(1)) == nullptr) return nullptr;
    return new Follower(calls_, *info);
  }

 private:
  OpenCalls& calls_;
};

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>
OpenCalls::NewInterceptors() {
  return std::make_unique<Factory>(*this);
}

std::map<std::string, int> OpenCalls::ByChain() const {
  absl::MutexLock lock(mu_);
  std::map<std::string, int> counts;
  for (const auto& [follower, call] : open_) ++counts[call.chain];
  return counts;
}

void OpenCalls::Cancel(const std::string& chain) {
  absl::MutexLock lock(mu_);
  for (const auto& [follower, call] : open_) {
    if (call.chain == chain) call.context->TryCancel();
  }
}

OpenCalls::Endings OpenCalls::endings() const {
  absl::MutexLock lock(mu_);
  return endings_;
}

}  // namespace probe
