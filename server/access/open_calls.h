// The calls that a server is serving, and how the earlier ones ended.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/security/auth_context.h"
#include "grpcpp/server_builder.h"

namespace probe {

// The certificate that the peer showed and then those that it sent with it, in PEM; or empty.
std::string ChainOf(const grpc::AuthContext& context);

// Thread-safe.
class OpenCalls {
 public:
  // Follows the server that is given these interceptors, which this must outlive.
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewInterceptors();

  // How many calls are open for each chain.
  std::map<std::string, int> ByChain() const;
  void Cancel(const std::string& chain);

  // How many calls of each of the server's methods have ended with each code.
  using Endings = std::map<std::pair<std::string, absl::StatusCode>, uint64_t>;
  Endings endings() const;

 private:
  class Follower;
  class Factory;

  struct Call {
    grpc::ServerContextBase* context;
    std::string chain;
  };

  mutable absl::Mutex mu_;
  absl::flat_hash_map<const Follower*, Call> open_ ABSL_GUARDED_BY(mu_);
  Endings endings_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
