#include "common/net/authority.h"

#include <arpa/inet.h>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"
#include "common/net/trust.h"

namespace probe {
namespace {

// Allows for hosts whose clocks are behind.
constexpr int64_t kBackdateSeconds = 3600;

using Extensions = std::vector<std::pair<int, std::string>>;
using Extension = OpenSslPointer<X509_EXTENSION, X509_EXTENSION_free>;
using Integer = OpenSslPointer<ASN1_INTEGER, ASN1_INTEGER_free>;
using Number = OpenSslPointer<BIGNUM, BN_free>;
using Time = OpenSslPointer<ASN1_TIME, ASN1_TIME_free>;

absl::Status Failure(std::string_view what) {
  return absl::InternalError(
      absl::StrCat("cannot issue ", what, ": ", ERR_error_string(ERR_get_error(), nullptr)));
}

// "DNS:name" or "IP:address".
absl::StatusOr<std::string> AlternativeName(std::string_view host) {
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  in6_addr address{};
  if (inet_pton(AF_INET, bare.c_str(), &address) == 1 ||
      inet_pton(AF_INET6, bare.c_str(), &address) == 1) {
    return "IP:" + bare;
  }
  const std::string_view labels = absl::StripPrefix(host, "*.");
  if (labels.empty() || host.size() > 253 || !std::ranges::all_of(labels, [](char c) {
        return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
      })) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--host \"", host, "\" is neither a host name nor an IP address; leave out any port"));
  }
  return absl::StrCat("DNS:", host);
}

bool AddToSubject(X509* certificate, const char* field, const std::string& value) {
  return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                    reinterpret_cast<const unsigned char*>(value.c_str()), -1, -1,
                                    0) == 1;
}

// With no `issuer`, the certificate signs itself.
absl::StatusOr<Identity> Sign(const Profile& profile, Extensions extensions,
                              const Identity* issuer) {
  Identity identity{Key(EVP_EC_gen("P-256")), Certificate(X509_new())};
  if (issuer == nullptr) issuer = &identity;
  X509* certificate = identity.certificate.get();
  const Number serial(BN_new());
  bool ok =
      identity.key != nullptr && X509_set_version(certificate, X509_VERSION_3) == 1 &&
      BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
      X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdateSeconds) != nullptr &&
      X509_time_adj_ex(X509_getm_notAfter(certificate), profile.days, 0, nullptr) != nullptr &&
      std::ranges::all_of(profile.roles,
                          [&](const std::string& role) {
                            return AddToSubject(certificate, "OU", absl::StrCat(kRolePrefix, role));
                          }) &&
      AddToSubject(certificate, "CN", profile.name) &&
      X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate.get())) == 1 &&
      X509_set_pubkey(certificate, identity.key.get()) == 1;
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer->certificate.get(), certificate, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  if (issuer == &identity || X509_get0_subject_key_id(issuer->certificate.get()) != nullptr) {
    extensions.emplace_back(NID_authority_key_identifier, "keyid:always");
  }
  for (const auto& [id, value] : extensions) {
    const Extension extension(ok ? X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str())
                                 : nullptr);
    ok = extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
  }
  // With no digest named, the key's own is used: SHA-256, or none for Ed25519.
  if (ok && X509_sign(certificate, issuer->key.get(), nullptr) > 0) return identity;
  return Failure("a certificate");
}

bool AddEntry(X509_CRL* list, const std::string& serial, ASN1_TIME* now) {
  BIGNUM* parsed = nullptr;
  BN_hex2bn(&parsed, serial.c_str());
  const Number number(parsed);
  const Integer integer(number == nullptr ? nullptr : BN_to_ASN1_INTEGER(number.get(), nullptr));
  if (integer == nullptr) return false;
  if (X509_CRL_get0_by_serial(list, nullptr, integer.get()) != 0) return true;
  X509_REVOKED* entry = X509_REVOKED_new();
  return X509_REVOKED_set_serialNumber(entry, integer.get()) == 1 &&
         X509_REVOKED_set_revocationDate(entry, now) == 1 &&
         X509_CRL_add0_revoked(list, entry) == 1;
}

}  // namespace

absl::Status Identity::Save(const std::string& stem) const {
  ABSL_RETURN_IF_ERROR(WriteFile(stem + ".key", ToPem(key), kOwnerOnly));
  return WriteFile(stem + ".crt", ToPem(certificate), kEveryone);
}

absl::StatusOr<Authority> Authority::Create(int days) {
  ABSL_ASSIGN_OR_RETURN(Identity identity,
                        Sign({.name = "probe authority", .days = days},
                             {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                              {NID_key_usage, "critical,keyCertSign,cRLSign"}},
                             nullptr));
  return Authority(std::move(identity));
}

absl::StatusOr<Authority> Authority::Load(const std::filesystem::path& folder,
                                          const std::string& passphrase_file) {
  const std::string key_path = folder / "ca.key", path = folder / "ca.crt";
  const absl::StatusOr<std::string> key_text = ReadFile(key_path);
  if (absl::IsNotFound(key_text.status())) {
    return absl::NotFoundError(key_path +
                               " is missing; only the authority's key issues and revokes");
  }
  ABSL_RETURN_IF_ERROR(key_text.status());
  ABSL_ASSIGN_OR_RETURN(Key key, ParseKey(*key_text, key_path, passphrase_file));
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  ABSL_ASSIGN_OR_RETURN(std::vector<Certificate> all, ParseCertificates(text, path));
  for (Certificate& certificate : all) {
    const bool matches = X509_check_private_key(certificate.get(), key.get()) == 1;
    ERR_clear_error();
    if (matches) return Authority({std::move(key), std::move(certificate)});
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the key ", key_path, " matches no certificate in ", path));
}

absl::StatusOr<Identity> Authority::Issue(const Profile& profile) const {
  std::vector<std::string> names;
  for (const std::string& host : profile.hosts) {
    ABSL_ASSIGN_OR_RETURN(names.emplace_back(), AlternativeName(host));
  }
  const bool server = profile.side == TlsSide::kServer;
  return Sign(profile,
              {{NID_basic_constraints, "critical,CA:FALSE"},
               {NID_key_usage, "critical,digitalSignature"},
               {NID_ext_key_usage, server ? "serverAuth,clientAuth" : "clientAuth"},
               {NID_subject_alt_name, server ? absl::StrJoin(names, ",") : "DNS:probe-client"}},
              &identity_);
}

bool Authority::HasIssued(const Certificate& certificate) const {
  const bool issued = X509_verify(certificate.get(), identity_.key.get()) == 1;
  ERR_clear_error();
  return issued;
}

absl::Status Authority::Revoke(const std::vector<std::string>& serials,
                               std::vector<RevocationList>& lists) const {
  X509* own = identity_.certificate.get();
  auto found = std::ranges::find_if(
      lists, [&](const RevocationList& list) { return IsListOf(list, identity_.certificate); });
  if (found == lists.end()) found = lists.emplace(lists.end(), X509_CRL_new());
  X509_CRL* list = found->get();

  const Integer before(
      static_cast<ASN1_INTEGER*>(X509_CRL_get_ext_d2i(list, NID_crl_number, nullptr, nullptr)));
  const Number count(before == nullptr ? BN_new() : ASN1_INTEGER_to_BN(before.get(), nullptr));
  BN_add_word(count.get(), 1);
  const Integer number(BN_to_ASN1_INTEGER(count.get(), nullptr));
  const Time now(X509_gmtime_adj(nullptr, 0)), start(X509_gmtime_adj(nullptr, -kBackdateSeconds));
  bool ok = X509_CRL_set_version(list, X509_CRL_VERSION_2) == 1 &&
            X509_CRL_set_issuer_name(list, X509_get_subject_name(own)) == 1 &&
            X509_CRL_set1_lastUpdate(list, start.get()) == 1 &&
            X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(own)) == 1 &&
            X509_CRL_add1_ext_i2d(list, NID_crl_number, number.get(), 0, X509V3_ADD_REPLACE) == 1 &&
            std::ranges::all_of(serials, [&](const std::string& serial) {
              return AddEntry(list, serial, now.get());
            });
  // It tells apart the lists of an old and a new authority, which have the same name.
  if (ok && X509_get0_subject_key_id(own) != nullptr &&
      X509_CRL_get_ext_by_NID(list, NID_authority_key_identifier, -1) < 0) {
    X509V3_CTX context;
    X509V3_set_ctx(&context, own, nullptr, nullptr, list, 0);
    const Extension key_id(
        X509V3_EXT_conf_nid(nullptr, &context, NID_authority_key_identifier, "keyid:always"));
    ok = key_id != nullptr && X509_CRL_add_ext(list, key_id.get(), -1) == 1;
  }
  if (ok && X509_CRL_sort(list) == 1 && X509_CRL_sign(list, identity_.key.get(), nullptr) > 0) {
    return absl::OkStatus();
  }
  return Failure("a revocation list");
}

}  // namespace probe
