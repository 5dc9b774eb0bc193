#include "common/channel.h"

#include <cstdlib>

#include "absl/log/globals.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "common/tls.h"
#include "grpc/event_engine/event_engine.h"
#include "grpc/grpc.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/create_channel_posix.h"
#include "grpcpp/security/credentials.h"

namespace probe {
namespace {

grpc::ChannelArguments Arguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A channel has its own connection.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return arguments;
}

std::string LikelyCause(std::string_view detail, const std::string& tls_path) {
  const auto says = [detail](std::string_view words) {
    return absl::StrContainsIgnoreCase(detail, words);
  };
  if (says("connection refused")) return "connection refused; is probe-server running there?";
  if (says("resolv") || says("lookup")) return "the host name does not resolve";
  if (says("not in peer certificate") || says("hostname verification")) {
    return "the server's certificate is not for that name; issue it with `probe certs --host NAME`";
  }
  if (says("certificate has expired")) return "a certificate has expired";
  if (says("verify_failed") || says("verify failed")) {
    return absl::StrCat("the server's certificate was not issued by the ca.crt in ", tls_path);
  }
  if (says("wrong_version") || says("wrong version")) {
    return "the server speaks plaintext, and this client TLS";
  }
  if (says("closed") || says("reset") || says("alert") || says("handshake") || says("end of tcp")) {
    return tls_path.empty() ? "the server hung up; it may need TLS, and no tls_path is set"
                            : absl::StrCat(
                                  "the server hung up; it may be stopping, speak plaintext"
                                  " or not trust the client certificate in ",
                                  tls_path);
  }
  return Printable(detail);
}

}  // namespace

std::string JoinHostPort(std::string_view host, int port) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Endpoint::Open() const {
  PrepareGrpc();
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (!tls_path.empty()) {
    ABSL_ASSIGN_OR_RETURN(const TlsFiles files, LoadTlsFiles(tls_path, TlsSide::kClient));
    credentials = grpc::SslCredentials({files.authority, files.key, files.certificate});
  }
  // The scheme keeps a host called "unix" or "xds" from being read as one.
  return grpc::CreateCustomChannel("dns:///" + address, credentials, Arguments());
}

absl::Status Endpoint::Explain(const grpc::Status& status) const {
  if (status.error_code() != grpc::StatusCode::UNAVAILABLE) return FromGrpc(status);
  return absl::UnavailableError(absl::StrCat("cannot reach the server at ", address, ": ",
                                             LikelyCause(status.error_message(), tls_path)));
}

std::shared_ptr<grpc::Channel> OpenLocalChannel(int socket) {
  PrepareGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomInsecureChannelFromFd("probe-server", socket, arguments);
}

void PrepareGrpc() {
  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  }
  [[maybe_unused]] static const auto* const engine = [] {
    grpc_init();
    return new std::shared_ptr(grpc_event_engine::experimental::GetDefaultEventEngine());
  }();
}

grpc::Status ToGrpc(const absl::Status& status) {
  // The text travels in a header, whose size gRPC limits.
  return {static_cast<grpc::StatusCode>(status.code()),
          ValidUtf8(status.message().substr(0, 1500))};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace probe
