#include "common/net/channel.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "absl/log/globals.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/cause.h"
#include "common/base/text.h"
#include "common/config/client_config.h"
#include "common/net/client_tls.h"
#include "grpc/event_engine/event_engine.h"
#include "grpc/grpc.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/create_channel_posix.h"
#include "grpcpp/security/credentials.h"

namespace probe {
namespace {

// Between servers, where a query waits for the one that has frozen. Every release of the server
// takes a ping in kKeepaliveMilliseconds / 2, and answers it however busy its handlers are.
constexpr int kPeerKeepaliveMilliseconds = kKeepaliveMilliseconds / 2 + 500;
constexpr int kPeerPingMilliseconds = 9'000;

grpc::ChannelArguments Arguments(TlsSide side) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A channel has its own connection.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  if (side == TlsSide::kServer) {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPeerKeepaliveMilliseconds);
    // GRPC_ARG_KEEPALIVE_TIMEOUT_MS has no effect.
    arguments.SetInt("grpc.http2.ping_timeout_ms", kPeerPingMilliseconds);
  } else {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  }
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC does not tell a server the address of a call that it refuses, so its log has only this.
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::string agent = absl::StrCat("probe/" PROBE_VERSION " (", host.data(), ")");
  std::erase_if(agent, [](char c) { return c < ' ' || c > '~'; });
  arguments.SetUserAgentPrefix(agent);
  return arguments;
}

// gRPC tells these apart only in its text, which decides nothing here but the advice.
Endpoint::Unreachable LikelyCause(std::string_view detail, const std::string& tls_path) {
  const auto says = [detail](std::string_view words) {
    return absl::StrContainsIgnoreCase(detail, words);
  };
  if (says("connection refused")) {
    return {"refused", "connection refused; is probe-server running there?"};
  }
  if (says("resolv") || says("lookup")) return {"unresolved", "the host name does not resolve"};
  // The last is this side giving up on a handshake.
  if (says("ping timeout") || says("timed out") || says("read failed (Endpoint closing)")) {
    return {"silent", "it does not answer; it may be frozen, or cut off from the network"};
  }
  if (says("wrong_version") || says("wrong version")) {
    return {"plaintext", "the server speaks plaintext, and this client TLS"};
  }
  if (says("closed") || says("reset") || says("alert") || says("handshake") || says("end of tcp")) {
    return {"hung_up", tls_path.empty()
                           ? "the server hung up; it may need TLS, and no tls_path is set"
                           : "the server hung up; it may be stopping, or speak plaintext"};
  }
  return {"other", Printable(detail)};
}

}  // namespace

std::string JoinHostPort(std::string_view host, int port) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

std::pair<std::string, std::string> SplitHostPort(std::string_view address) {
  const size_t colon = address.rfind(':');
  return {std::string(absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]")),
          std::string(colon == std::string_view::npos ? "" : address.substr(colon + 1))};
}

Endpoint Endpoint::Of(const ClientConfig& config, uint32_t rank) {
  const ServerAddress server = config.servers.empty()
                                   ? ServerAddress{config.host, config.port}
                                   : config.servers[rank % config.servers.size()];
  const auto absolute = [](const std::string& path) {
    std::error_code ignored;
    return path.empty() ? path : std::filesystem::absolute(path, ignored).string();
  };
  const char* name = std::getenv("PROBE_TLS_SERVER_NAME");
  const char* file = std::getenv("PROBE_TLS_PASSPHRASE_FILE");
  return {
      JoinHostPort(server.host, server.port), absolute(config.tls_path),
      config.tls_server_name.empty() && name != nullptr ? name : config.tls_server_name,
      absolute(config.tls_passphrase_file.empty() && file != nullptr ? file
                                                                     : config.tls_passphrase_file)};
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Endpoint::Open() const {
  PrepareGrpc();
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (!tls_path.empty()) {
    if (tls == nullptr) tls = std::make_shared<ClientTls>();
    ABSL_ASSIGN_OR_RETURN(credentials, tls->Credentials({{tls_path, side, passphrase_file, admin},
                                                         SplitHostPort(address).first,
                                                         server_name}));
    if (warn) std::ranges::for_each(tls->TakeWarnings(), warn);
  }
  // The scheme keeps a host called "unix" or "xds" from being read as one.
  return grpc::CreateCustomChannel("dns:///" + address, credentials, Arguments(side));
}

absl::Status Endpoint::CheckAgain() const {
  if (tls == nullptr) return absl::OkStatus();
  const absl::Status status = tls->CheckAgain();
  if (warn) std::ranges::for_each(tls->TakeWarnings(), warn);
  return status;
}

Endpoint::Unreachable Endpoint::WhyUnreachable(const grpc::Status& status) const {
  const std::optional<ClientTls::Shown> shown = tls == nullptr ? std::nullopt : tls->shown();
  if (shown && !shown->refusal.empty())
    return {std::string(shown->admission.cause), shown->refusal};
  return LikelyCause(status.error_message(), tls_path);
}

absl::Status Endpoint::Explain(const grpc::Status& status) const {
  const std::string& detail = status.error_message();
  switch (status.error_code()) {
    case grpc::UNAUTHENTICATED:
    case grpc::PERMISSION_DENIED:
      return {FromGrpc(status).code(), absl::StrCat("refused by ", address, ": ", detail)};
    case grpc::UNIMPLEMENTED:
      return absl::UnimplementedError(
          absl::StrCat("the server at ", address,
                       " does not know this request; run the same release of probe on both sides"));
    case grpc::CANCELLED:
      return absl::CancelledError(absl::StrCat(
          "the call to ", address, " was cut off; the server may be stopping",
          tls_path.empty() ? "" : ", or a certificate may have been revoked or have expired"));
    case grpc::UNAVAILABLE: {
      const Unreachable why = WhyUnreachable(status);
      return WithCause(absl::UnavailableError(
                           absl::StrCat("cannot reach the server at ", address, ": ", why.text)),
                       why.cause);
    }
    default:
      return FromGrpc(status);
  }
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
