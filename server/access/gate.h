// The one place where the server decides who is let in.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "common/net/tls.h"
#include "grpcpp/security/server_credentials.h"
#include "server/access/open_calls.h"

namespace probe {

// The handshake only proves that the client holds the key of the certificate that it shows. That
// certificate is judged at the start of each call, before any message of it is read. So a refusal
// can name its cause, which a failed handshake cannot, and a revocation reaches a connection that
// is already open.
//
// Once a second a thread reads the folder again, and ends the calls whose certificates are no
// longer accepted. Thread-safe.
class Gate {
 public:
  // `calls` must outlive the gate, and the gate every server that has its credentials.
  static absl::StatusOr<std::unique_ptr<Gate>> Open(TlsFolder::Options options, OpenCalls& calls);
  ~Gate();

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }
  const TlsFolder& folder() const { return *folder_; }

  // `chain` is as ChainOf gives it.
  std::shared_ptr<const Admission> Admit(const std::string& chain);

  // How many calls were refused, by Admission::cause or "wrong_role".
  std::map<std::string_view, uint64_t> refusals() const;

 private:
  class Processor;

  Gate(std::unique_ptr<TlsFolder> folder, OpenCalls& calls)
      : folder_(std::move(folder)), calls_(calls) {}
  absl::Status Present();
  absl::Status Decide(const std::string& chain, std::string_view method, std::string_view agent);
  void Watch();
  void LogWarnings();
  void EndRefusedCalls();

  const std::unique_ptr<TlsFolder> folder_;
  OpenCalls& calls_;
  const std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_ =
      std::make_shared<grpc::experimental::InMemoryCertificateProvider>();
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  mutable absl::Mutex mu_;
  // The chains that `accepted_by_` has accepted.
  absl::flat_hash_map<std::string, std::shared_ptr<const Admission>> accepted_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<const TlsSet> accepted_by_ ABSL_GUARDED_BY(mu_);
  std::map<std::string_view, uint64_t> refusals_ ABSL_GUARDED_BY(mu_);
  // These two belong to the thread.
  std::vector<std::string> logged_;
  absl::Time logged_all_;
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace probe
