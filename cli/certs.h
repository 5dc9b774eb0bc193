// `probe certs`. certs/README.md is its manual.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/output.h"

namespace probe {

// The certificate for training hosts, which may only upload, and the name of its folder.
inline constexpr const char* kTrainingHost = "training-host";
// What a new set has, beside its authority.
inline constexpr std::array kCertificatesOfSet = {"server", "client", "admin", kTrainingHost};

// With none of `add`, `renew` and `revoke`, a whole new set is issued.
struct CertsOptions {
  std::string folder;
  std::vector<std::string> hosts;
  int days = 825;
  std::string add;  // A new client's name.
  std::vector<std::string> roles;
  std::vector<std::string> renew;   // Of kCertificatesOfSet.
  std::vector<std::string> revoke;  // Names, certificate files or serial numbers.
  std::string passphrase_file;      // For ca.key.
};

// Issues a new set, and prints nothing.
absl::Status IssueCertificates(const CertsOptions& options);

absl::StatusOr<Exit> RunCerts(const CertsOptions& options);

}  // namespace probe
