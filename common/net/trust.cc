#include "common/net/trust.h"

#include <cstdlib>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"

namespace probe {
namespace {

constexpr int kSecurityLevel = 2;  // 112 bits.

absl::Duration WarningTime() {
  const char* given = std::getenv("PROBE_TLS_WARN_DAYS");
  double days = 0;
  return absl::Hours(24) * (given != nullptr && absl::SimpleAtod(given, &days) ? days : 21);
}

void FreeStack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

// Verification callbacks. A root seldom publishes a list for its few intermediates; if it does, the
// list is honoured.
int ExcuseAnyMissingList(int ok, X509_STORE_CTX* context) {
  return ok == 1 || X509_STORE_CTX_get_error(context) == X509_V_ERR_UNABLE_TO_GET_CRL;
}

int ExcuseMissingListAboveLeaf(int ok, X509_STORE_CTX* context) {
  return X509_STORE_CTX_get_error_depth(context) > 0 ? ExcuseAnyMissingList(ok, context) : ok;
}

std::string ClockSays() { return "; the clock that checked it says " + UtcText(absl::Now()); }

std::pair<std::string_view, std::string> Explain(X509_STORE_CTX* context, TlsSide side) {
  X509* culprit = X509_STORE_CTX_get_current_cert(context);
  const int error = X509_STORE_CTX_get_error(context);
  if (culprit == nullptr) return {"invalid", X509_verify_cert_error_string(error)};
  const std::string it = X509_STORE_CTX_get_error_depth(context) == 0
                             ? "it"
                             : "its authority " + Holder::Of(culprit).Text();
  switch (error) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return {"other_authority", "another authority issued it"};
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
      return {"other_authority", "it is self-signed, or has the same subject as its authority"};
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return {"expired",
              absl::StrCat(it, " expired on ", UtcText(ToTime(X509_get0_notAfter(culprit))))};
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return {"not_yet_valid", absl::StrCat(it, " is not valid before ",
                                            UtcText(ToTime(X509_get0_notBefore(culprit))))};
    case X509_V_ERR_CERT_REVOKED:
      return {"revoked", it + " has been revoked"};
    case X509_V_ERR_UNABLE_TO_GET_CRL:
    case X509_V_ERR_CRL_SIGNATURE_FAILURE:
      return {"revocation_unknown", "crl.pem has no revocation list from its issuer"};
    case X509_V_ERR_CRL_HAS_EXPIRED:
    case X509_V_ERR_CRL_NOT_YET_VALID:
      return {"revocation_unknown", "the revocation list in crl.pem is out of date"};
    case X509_V_ERR_EE_KEY_TOO_SMALL:
    case X509_V_ERR_CA_KEY_TOO_SMALL:
      return {"weak",
              absl::StrCat(it, " has a weak key of ", EVP_PKEY_get_bits(X509_get0_pubkey(culprit)),
                           " bits; RSA needs 2048, and an elliptic curve 224")};
    case X509_V_ERR_CA_MD_TOO_WEAK:
      return {"weak", absl::StrCat(it, " has a weak signature, ",
                                   OBJ_nid2ln(X509_get_signature_nid(culprit)), "; use SHA-256")};
    case X509_V_ERR_INVALID_PURPOSE:
      return {"wrong_purpose",
              absl::StrCat(it, " lacks the usage ", side == TlsSide::kServer ? "server" : "client",
                           " auth")};
    default:
      return {"invalid",
              absl::StrCat(it, " is faulty (", X509_verify_cert_error_string(error), ")")};
  }
}

bool IsWeaklySigned(const RevocationList& list) {
  int digest = NID_undef;
  OBJ_find_sigid_algs(X509_CRL_get_signature_nid(list.get()), &digest, nullptr);
  return digest == NID_md5 || digest == NID_sha1;
}

}  // namespace

std::string Expiry::Warning() const {
  const absl::Time now = absl::Now();
  if (now < warn_from) return "";
  return absl::StrCat("the ", absl::StrReplaceAll(kind, {{"_", " "}}),
                      kind == "revocation_list" ? " of \"" : " \"", name,
                      now < time ? "\" expires on " : "\" expired on ", UtcText(time));
}

bool IsListOf(const RevocationList& list, const Certificate& issuer) {
  const bool is_of =
      X509_NAME_cmp(X509_CRL_get_issuer(list.get()), X509_get_subject_name(issuer.get())) == 0 &&
      X509_CRL_verify(list.get(), X509_get0_pubkey(issuer.get())) == 1;
  ERR_clear_error();
  return is_of;
}

absl::Status Trust::SetLists(const std::string& pem, const std::string& path,
                             std::span<const Certificate> intermediates) {
  ABSL_ASSIGN_OR_RETURN(std::vector<RevocationList> lists, ParseRevocationLists(pem, path));
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(absl::StrCat("the revocation list ", path, " ", why));
  };
  std::vector<Expiry> expiries;
  for (RevocationList& list : lists) {
    X509* issuer = nullptr;
    for (const auto group : {std::span<const Certificate>(authorities_), intermediates}) {
      for (const Certificate& candidate : group) {
        if (IsListOf(list, candidate)) issuer = candidate.get();
      }
    }
    // It outlives its authority's removal, which must not fail for that.
    if (issuer == nullptr) {
      list = nullptr;
      continue;
    }
    if (IsWeaklySigned(list)) return refuse("has a weak signature; use SHA-256");
    const absl::Time from = ToTime(X509_CRL_get0_lastUpdate(list.get()));
    const absl::Time to = ToTime(X509_CRL_get0_nextUpdate(list.get()));
    if (absl::Now() < from) return refuse("is not valid before " + UtcText(from) + ClockSays());
    if (absl::Now() >= to) return refuse("is out of date since " + UtcText(to) + ClockSays());
    expiries.push_back({"revocation_list", Holder::Of(issuer).name, to,
                        to - std::min(WarningTime(), (to - from) / 4)});
  }
  std::erase(lists, nullptr);
  if (lists.empty()) return refuse("was not issued by an authority in ca.crt");
  lists_ = std::move(lists);
  list_expiries_ = std::move(expiries);
  return absl::OkStatus();
}

Admission Trust::CheckPeer(std::span<const Certificate> chain, TlsSide side) const {
  Admission admission = Check(chain, side, /*needs_list=*/true);
  if (!admission.accepted() || !closed_) return admission;
  return {"revocation_unknown", "it cannot be checked for revocation, since " + *closed_,
          admission.holder};
}

Admission Trust::CheckOwn(std::span<const Certificate> chain, TlsSide side) const {
  return Check(chain, side, /*needs_list=*/false);
}

Admission Trust::Check(std::span<const Certificate> chain, TlsSide side, bool needs_list) const {
  if (chain.empty()) return {"no_certificate", "there is none"};
  const OpenSslPointer<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  bool has_root = false;
  for (const Certificate& authority : authorities_) {
    X509_STORE_add_cert(store.get(), authority.get());
    has_root = has_root || X509_self_signed(authority.get(), 0) == 1;
  }
  for (const RevocationList& list : lists_) X509_STORE_add_crl(store.get(), list.get());
  const OpenSslPointer<STACK_OF(X509), FreeStack> intermediates(sk_X509_new_null());
  for (const Certificate& link : chain.subspan(1)) sk_X509_push(intermediates.get(), link.get());

  Admission admission{.holder = Holder::Of(chain[0].get())};
  const OpenSslPointer<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  if (context == nullptr ||
      X509_STORE_CTX_init(context.get(), store.get(), chain[0].get(), intermediates.get()) != 1) {
    return {"invalid", "there is no memory to check it", admission.holder};
  }
  X509_STORE_CTX_set_purpose(
      context.get(), side == TlsSide::kServer ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT);
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(context.get()), kSecurityLevel);
  // An issuer in a cluster often knows only its own certificate, and not the root above it.
  if (!has_root) X509_STORE_CTX_set_flags(context.get(), X509_V_FLAG_PARTIAL_CHAIN);
  if (!lists_.empty()) {
    X509_STORE_CTX_set_flags(context.get(), X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
    X509_STORE_CTX_set_verify_cb(context.get(),
                                 needs_list ? ExcuseMissingListAboveLeaf : ExcuseAnyMissingList);
  }
  if (X509_verify_cert(context.get()) == 1) {
    const STACK_OF(X509)* verified = X509_STORE_CTX_get0_chain(context.get());
    for (int i = 0; i < sk_X509_num(verified); ++i) {
      const Holder link = Holder::Of(sk_X509_value(verified, i));
      admission.expiries.push_back({i == 0 ? "certificate" : "authority", link.name, link.expires,
                                    link.expires - WarningTime()});
    }
    admission.expiries.insert(admission.expiries.end(), list_expiries_.begin(),
                              list_expiries_.end());
  } else {
    std::tie(admission.cause, admission.problem) = Explain(context.get(), side);
    if (admission.cause == "expired" || admission.cause == "not_yet_valid") {
      admission.remark = ClockSays();
    }
  }
  ERR_clear_error();
  return admission;
}

}  // namespace probe
