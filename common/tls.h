// The certificate folder that `tls_path` names.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace probe {

enum class TlsSide { kClient, kServer };

// In PEM.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;
};

// Reads ca.crt and the side's .crt and .key, and checks all that can be checked without a peer: the
// key matches, the authority issued the certificate for this side, and both are in date. An error
// names the file and the cause.
absl::StatusOr<TlsFiles> LoadTlsFiles(const std::string& folder, TlsSide side);

}  // namespace probe
