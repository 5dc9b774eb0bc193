// Connecting to a probe-server, and saying why that failed.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/status.h"

namespace probe {

inline constexpr int kMaxMessageBytes = 64 << 20;
// Clients ping this often; the server must allow it.
inline constexpr int kKeepaliveMilliseconds = 20'000;

// "host:port", with an IPv6 literal in brackets. `host` may already have them.
std::string JoinHostPort(std::string_view host, int port);

struct Endpoint {
  std::string address;   // "host:port".
  std::string tls_path;  // Empty: plaintext.

  // Checks the certificates and returns a channel, which connects when first used.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Open() const;

  // `status` with, if it is a failure to connect, one line that names the likely cause.
  absl::Status Explain(const grpc::Status& status) const;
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
