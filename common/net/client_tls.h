// A client's side of mutual TLS, over all the connections that it makes to one server.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/net/tls.h"
#include "grpcpp/security/credentials.h"

namespace probe {

// Thread-safe. It must be owned by a shared_ptr.
class ClientTls : public std::enable_shared_from_this<ClientTls> {
 public:
  struct Options {
    TlsFolder::Options folder;
    std::string host;         // As dialled.
    std::string server_name;  // If set, what the server's certificate must be for, instead.

    bool operator==(const Options&) const = default;
  };

  // What the server showed at the latest handshake.
  struct Shown {
    std::string chain;    // In PEM.
    Admission admission;  // Its cause may also be "wrong_name".
    std::string refusal;  // For the user; empty if it was accepted.
  };

  // From the files as they are now. Only the first call with these options can fail; later ones
  // fall back on the earlier files.
  absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(const Options& options);

  // Reads the files again and judges the server anew, unless that was done in the last seconds.
  absl::Status CheckAgain();

  // Judges the chain that a server shows, and returns the refusal, if any.
  std::string Judge(std::string chain);

  std::optional<Shown> shown() const;
  // The folder's warnings that have not been taken before.
  std::vector<std::string> TakeWarnings();

 private:
  mutable absl::Mutex mu_;
  Options options_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<TlsFolder> folder_ ABSL_GUARDED_BY(mu_);
  absl::Time checked_ ABSL_GUARDED_BY(mu_);
  std::optional<Shown> shown_ ABSL_GUARDED_BY(mu_);
  std::vector<std::string> told_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
