// A small certificate authority: it issues and revokes, and keeps nothing but its key.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/net/certificate.h"
#include "common/net/openssl_types.h"

namespace probe {

struct Identity {
  Key key;
  Certificate certificate;

  // Writes `stem`.key, for the owner alone, and `stem`.crt.
  absl::Status Save(const std::string& stem) const;
};

struct Profile {
  std::string name;
  TlsSide side = TlsSide::kClient;
  std::vector<std::string> roles;
  std::vector<std::string> hosts;
  int days = 0;
};

class Authority {
 public:
  static absl::StatusOr<Authority> Create(int days);
  // From ca.key and the certificate for it in ca.crt. `passphrase_file` is as for ParseKey.
  static absl::StatusOr<Authority> Load(const std::filesystem::path& folder,
                                        const std::string& passphrase_file);

  const Identity& identity() const { return identity_; }

  // InvalidArgument if a host is neither a name nor an address.
  absl::StatusOr<Identity> Issue(const Profile& profile) const;
  bool HasIssued(const Certificate& certificate) const;

  // Adds `serials`, in hexadecimal, to this authority's list in `lists`, making it if need be. The
  // list is valid for as long as the authority, since a server refuses everybody once it is not.
  absl::Status Revoke(const std::vector<std::string>& serials,
                      std::vector<RevocationList>& lists) const;

 private:
  explicit Authority(Identity identity) : identity_(std::move(identity)) {}

  Identity identity_;
};

}  // namespace probe
