#include "cli/commands/doctor/network_checks.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Addresses> Resolve(const std::string& host, const char* port) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port, &wanted, &found); error != 0) {
    return absl::NotFoundError(
        absl::StrCat("the host name \"", host, "\" does not resolve: ", gai_strerror(error)));
  }
  return Addresses(found, freeaddrinfo);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> LookUp(const std::string& host) {
  ABSL_ASSIGN_OR_RETURN(const Addresses found, Resolve(host, nullptr));
  std::vector<std::string> addresses;
  for (const addrinfo* at = found.get(); at != nullptr; at = at->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(at->ai_addr, at->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    if (std::ranges::count(addresses, text.data()) == 0) addresses.emplace_back(text.data());
  }
  return addresses;
}

absl::Status Knock(const std::string& address, const std::string& port, absl::Duration limit) {
  ABSL_ASSIGN_OR_RETURN(const Addresses found, Resolve(address, port.c_str()));
  const int trial = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (trial < 0) return absl::ErrnoToStatus(errno, "cannot open a socket");
  const absl::Cleanup closer = [trial] { close(trial); };
  const timeval wait = absl::ToTimeval(limit);
  setsockopt(trial, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof wait);
  if (connect(trial, found->ai_addr, found->ai_addrlen) == 0) return absl::OkStatus();
  switch (const int error = errno) {
    case ECONNREFUSED:
      return absl::UnavailableError(
          "connection refused; is probe-server running there, on this port? Without --host it "
          "listens only on its own loopback");
    case EINPROGRESS:
    case ETIMEDOUT:
      return absl::DeadlineExceededError(
          absl::StrCat("no answer in ", absl::FormatDuration(limit),
                       "; the host may be down, or a firewall may be in the way"));
    default:
      return absl::ErrnoToStatus(error, "there is no way to it; \"nfs_path\" needs none");
  }
}

}  // namespace probe
