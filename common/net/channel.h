// Connecting to a probe-server, and saying why that failed.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/net/certificate.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/status.h"

namespace probe {

class ClientTls;
struct ClientConfig;

inline constexpr int kMaxMessageBytes = 64 << 20;
// Clients ping this often; the server must allow it.
inline constexpr int kKeepaliveMilliseconds = 20'000;

// "host:port", with an IPv6 literal in brackets. `host` may already have them.
std::string JoinHostPort(std::string_view host, int port);

// The reverse. The host has no brackets.
std::pair<std::string, std::string> SplitHostPort(std::string_view address);

struct Endpoint {
  std::string address;   // "host:port".
  std::string tls_path;  // Empty: plaintext.

  // What the server's certificate must be for. Empty: the host in `address`.
  std::string server_name;
  std::string passphrase_file;  // As for ParseKey.
  bool admin = false;           // As for TlsFolder.
  // Whose certificate in `tls_path` to show. Servers show their own to each other.
  TlsSide side = TlsSide::kClient;
  // If set, Open and CheckAgain call it once with each warning about the certificates.
  std::function<void(const std::string&)> warn;
  // What is known of the certificates, from the first Open on. Later copies share it.
  mutable std::shared_ptr<ClientTls> tls;

  // The server of one rank of a job, with the paths made absolute, since the job may change folder.
  static Endpoint Of(const ClientConfig& config, uint32_t rank = 0);

  // Checks the certificates and returns a channel, which connects when first used. Each call takes
  // up renewed files, and none but the first fails for bad ones. Only that one is not thread-safe.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Open() const;

  // For whoever keeps a stream open to call often, which is cheap. Fails within 5 seconds of the
  // server's certificate ceasing to be acceptable.
  absl::Status CheckAgain() const;

  // `status` with, if it is a failure to connect, one line that names the likely cause.
  absl::Status Explain(const grpc::Status& status) const;
  // The part of that which says why a call was UNAVAILABLE.
  struct Unreachable {
    std::string cause;  // As for WithCause, such as "refused".
    std::string text;
  };
  Unreachable WhyUnreachable(const grpc::Status& status) const;
};

// A channel over a connected socket, which it takes over.
std::shared_ptr<grpc::Channel> OpenLocalChannel(int socket);

// Keeps gRPC's threads for the life of the process: if they end while it exits, they race with the
// libraries' clean-up. Also silences gRPC's log, unless GRPC_VERBOSITY is set; probe reports
// failures itself.
void PrepareGrpc();

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace probe
