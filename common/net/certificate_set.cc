#include "common/net/certificate_set.h"

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/net/trust.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr int kAuthorityDays = 3650;

}  // namespace

void AddHosts(const std::vector<std::string>& hosts, Profile& profile) {
  for (const std::string& host : hosts) {
    if (std::ranges::count(profile.hosts, host) == 0) profile.hosts.push_back(host);
  }
}

fs::path CertificatePath(const fs::path& folder, const std::string& stem) {
  return stem == kTrainingHost ? folder / stem / "client" : folder / stem;
}

absl::Status SaveClientFolder(const Identity& client, const fs::path& set, const fs::path& out) {
  ABSL_ASSIGN_OR_RETURN(const std::string authorities, ReadFile(set / "ca.crt"));
  ABSL_RETURN_IF_ERROR(MakeFolder(out));
  ABSL_RETURN_IF_ERROR(WriteFile(out / "ca.crt", authorities, kEveryone));
  return client.Save(out / "client");
}

absl::Status SaveCertificate(const Identity& leaf, const fs::path& folder,
                             const std::string& stem) {
  return stem == kTrainingHost ? SaveClientFolder(leaf, folder, folder / stem)
                               : leaf.Save(folder / stem);
}

Profile ProfileOf(const std::string& stem, const CertificateSet& set) {
  Profile profile{.name = "probe " + stem, .days = set.days};
  if (stem == "admin") profile.roles = {std::string(kAdminRole)};
  if (stem == "client") profile.roles = {std::string(kTrainerRole), std::string(kOperatorRole)};
  if (stem == kTrainingHost) profile.roles = {std::string(kTrainerRole)};
  if (stem == "server") {
    profile.side = TlsSide::kServer;
    profile.roles = {std::string(kPeerRole)};
    profile.hosts = {"localhost", "127.0.0.1", "::1"};
    AddHosts(set.hosts, profile);
  }
  return profile;
}

absl::Status IssueCertificates(const CertificateSet& set) {
  const fs::path folder = set.folder;
  ABSL_ASSIGN_OR_RETURN(const Authority authority,
                        Authority::Create(std::max(set.days, kAuthorityDays)));
  std::map<std::string, Identity> leaves;
  for (const char* stem : kCertificatesOfSet) {
    ABSL_ASSIGN_OR_RETURN(leaves[stem], authority.Issue(ProfileOf(stem, set)));
  }
  for (const char* file : {"ca.crt", "ca.key", "server.crt", "server.key", "client.crt",
                           "client.key", "admin.crt", "admin.key", "crl.pem", kTrainingHost}) {
    if (std::error_code ignored; !fs::exists(folder / file, ignored)) continue;
    return absl::AlreadyExistsError(absl::StrCat(
        (folder / file).string(), " exists already, and replacing it would lock out whoever has",
        " the old set; choose another folder, or --add or --renew"));
  }
  ABSL_RETURN_IF_ERROR(MakeFolder(folder));
  ABSL_RETURN_IF_ERROR(authority.identity().Save(folder / "ca"));
  for (const auto& [stem, leaf] : leaves) ABSL_RETURN_IF_ERROR(SaveCertificate(leaf, folder, stem));
  return absl::OkStatus();
}

}  // namespace probe
