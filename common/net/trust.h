// Decides whether a certificate is accepted. Both sides judge their peers, and themselves, here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/net/certificate.h"
#include "common/net/openssl_types.h"

namespace probe {

// Something that stops working at a known time.
struct Expiry {
  std::string_view kind;  // "certificate", "authority" or "revocation_list".
  std::string name;       // Of the holder, or of the list's issuer.
  absl::Time time;
  // From when a warning is due: 21 days before, or as PROBE_TLS_WARN_DAYS says. Lists are often
  // made for less, so theirs waits for the last quarter of their life.
  absl::Time warn_from;

  // Empty if none is due.
  std::string Warning() const;
};

struct Admission {
  // Empty if the certificate is accepted. Otherwise one of "no_certificate", "other_authority",
  // "expired", "not_yet_valid", "revoked", "revocation_unknown", "weak", "wrong_purpose",
  // "invalid".
  std::string_view cause;
  std::string problem;  // The cause, as a clause about the certificate: "it has been revoked".
  Holder holder;
  std::vector<Expiry> expiries;  // Of the accepted chain, and of the revocation lists.
  std::string
      remark;  // Empty, or what may follow `problem`: "; the clock that checked it says ...".

  bool accepted() const { return cause.empty(); }
};

// The authorities of ca.crt and the lists of crl.pem. Thread-safe once it is no longer changed.
class Trust {
 public:
  explicit Trust(std::vector<Certificate> authorities) : authorities_(std::move(authorities)) {}

  // From now on a peer's issuer must have a list here. Fails, naming `path`, unless each list is in
  // date and soundly signed by an authority or by one of `intermediates`.
  absl::Status SetLists(const std::string& pem, const std::string& path,
                        std::span<const Certificate> intermediates);
  // From now on nobody is accepted, because of `problem` with the lists.
  void Close(std::string problem) { closed_ = std::move(problem); }
  bool closed() const { return closed_.has_value(); }

  // `chain` begins with the certificate, which must be for `side`. It and its chain must be in date
  // and not revoked, with keys and signatures of 112 bits' strength: RSA-2048, and no SHA-1.
  Admission CheckPeer(std::span<const Certificate> chain, TlsSide side) const;
  // Likewise, but the issuer need have no list: the peer's may be another.
  Admission CheckOwn(std::span<const Certificate> chain, TlsSide side) const;

 private:
  Admission Check(std::span<const Certificate> chain, TlsSide side, bool needs_list) const;

  std::vector<Certificate> authorities_;
  std::vector<RevocationList> lists_;
  std::vector<Expiry> list_expiries_;
  std::optional<std::string> closed_;
};

// Whether `issuer` signed `list`.
bool IsListOf(const RevocationList& list, const Certificate& issuer);

}  // namespace probe
