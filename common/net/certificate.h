// What a certificate says of its holder.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

struct x509_st;

namespace probe {

enum class TlsSide { kClient, kServer };

// A role is an organizational unit (OU) of the subject: this, and then one of the words below.
inline constexpr std::string_view kRolePrefix = "probe:";
inline constexpr std::string_view kTrainerRole = "trainer";
inline constexpr std::string_view kReaderRole = "reader";
inline constexpr std::string_view kOperatorRole = "operator";
inline constexpr std::string_view kAdminRole = "admin";
inline constexpr std::string_view kWorkerRole = "worker";
inline constexpr std::array kRoles = {kTrainerRole, kReaderRole, kOperatorRole, kAdminRole,
                                      kWorkerRole};

// Of servers' certificates alone, with which they call each other.
inline constexpr std::string_view kPeerRole = "peer";

// Nothing here is to be believed before Trust has accepted the certificate.
struct Holder {
  std::string name;                // The common name.
  std::string serial;              // In hexadecimal, as `openssl x509 -serial` prints it.
  std::vector<std::string> roles;  // Without the prefix. They need not be known ones.
  std::vector<std::string> hosts;  // The names and addresses among its alternative names.
  absl::Time expires;

  static Holder Of(x509_st* certificate);
  // "\"node7\" (serial 5E01)".
  std::string Text() const;
};

// Whether a server's certificate is for `host`, a name or an address. The common name counts only
// for a name, and only if there is no DNS name among the alternative ones.
bool IsForHost(x509_st* certificate, const std::string& host);

// "2030-01-31 12:00:00 UTC".
std::string UtcText(absl::Time time);

}  // namespace probe
