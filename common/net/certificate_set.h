// A certificate set is the folder that `probe certs` issues: an authority, and certificates for a
// server, its administrator, its user and its training hosts. certs/README.md is the manual.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "common/net/authority.h"

namespace probe {

// The certificate for training hosts, which may only upload, and the name of its folder.
inline constexpr const char* kTrainingHost = "training-host";
// What a new set has, beside its authority.
inline constexpr std::array kCertificatesOfSet = {"server", "client", "admin", kTrainingHost};

struct CertificateSet {
  std::string folder;
  std::vector<std::string> hosts;  // The server's names, besides those of loopback.
  int days = 825;
};

// Issues a new set. AlreadyExists if the folder holds any file of one.
absl::Status IssueCertificates(const CertificateSet& set);

// In these three, `stem` is one of kCertificatesOfSet.
Profile ProfileOf(const std::string& stem, const CertificateSet& set);
// Where the certificate and its key are, without their extensions. That for training hosts has a
// folder of its own, which can be copied whole.
std::filesystem::path CertificatePath(const std::filesystem::path& folder, const std::string& stem);
absl::Status SaveCertificate(const Identity& leaf, const std::filesystem::path& folder,
                             const std::string& stem);

// Makes `out` a folder that the client can use as its tls_path. `set` is the set's folder.
absl::Status SaveClientFolder(const Identity& client, const std::filesystem::path& set,
                              const std::filesystem::path& out);

// Adds those of `hosts` that the profile lacks.
void AddHosts(const std::vector<std::string>& hosts, Profile& profile);

}  // namespace probe
