#include <arpa/inet.h>

#include <filesystem>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/commands.h"
#include "common/files.h"
#include "common/openssl_types.h"

namespace probe {
namespace {

// Allows for hosts whose clocks are behind.
constexpr int64_t kBackdateSeconds = 3600;
constexpr int kAuthorityDays = 3650;

struct Identity {
  Key key;
  Certificate certificate;
};

using Extensions = std::vector<std::pair<int, std::string>>;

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

// With no `issuer`, the certificate signs itself.
absl::StatusOr<Identity> Issue(const std::string& name, int days, const Extensions& extensions,
                               const Identity* issuer) {
  Identity identity{Key(EVP_EC_gen("P-256")), Certificate(X509_new())};
  if (issuer == nullptr) issuer = &identity;
  X509* certificate = identity.certificate.get();
  const OpenSslPointer<BIGNUM, BN_free> serial(BN_new());
  bool ok =
      identity.key != nullptr && X509_set_version(certificate, X509_VERSION_3) == 1 &&
      BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
      X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdateSeconds) != nullptr &&
      X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr) != nullptr &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate.get())) == 1 &&
      X509_set_pubkey(certificate, identity.key.get()) == 1;
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer->certificate.get(), certificate, nullptr, nullptr, 0);
  Extensions all = extensions;
  all.insert(all.end(), {{NID_subject_key_identifier, "hash"},
                         {NID_authority_key_identifier, "keyid:always"}});
  for (const auto& [id, value] : all) {
    const OpenSslPointer<X509_EXTENSION, X509_EXTENSION_free> extension(
        ok ? X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()) : nullptr);
    ok = extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
  }
  if (ok && X509_sign(certificate, issuer->key.get(), EVP_sha256()) > 0) return identity;
  return absl::InternalError(
      absl::StrCat("cannot issue a certificate: ", ERR_error_string(ERR_get_error(), nullptr)));
}

template <typename Write>
std::string Pem(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  char* bytes = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &bytes));
  return {bytes, size};
}

absl::Status Save(const Identity& identity, const std::string& stem) {
  ABSL_RETURN_IF_ERROR(WriteFile(stem + ".key", Pem([&](BIO* bio) {
                                   PEM_write_bio_PrivateKey(bio, identity.key.get(), nullptr,
                                                            nullptr, 0, nullptr, nullptr);
                                 }),
                                 kOwnerOnly));
  return WriteFile(stem + ".crt",
                   Pem([&](BIO* bio) { PEM_write_bio_X509(bio, identity.certificate.get()); }),
                   kEveryone);
}

std::vector<std::string> AllHosts(const CertsOptions& options) {
  std::vector<std::string> hosts = {"localhost", "127.0.0.1", "::1"};
  hosts.insert(hosts.end(), options.hosts.begin(), options.hosts.end());
  return hosts;
}

}  // namespace

absl::Status IssueCertificates(const CertsOptions& options) {
  const std::filesystem::path folder = options.folder;
  std::vector<std::string> names;
  for (const std::string& host : AllHosts(options)) {
    ABSL_ASSIGN_OR_RETURN(names.emplace_back(), AlternativeName(host));
  }
  for (const char* file :
       {"ca.crt", "ca.key", "server.crt", "server.key", "client.crt", "client.key"}) {
    if (std::error_code ignored; !std::filesystem::exists(folder / file, ignored)) continue;
    return absl::AlreadyExistsError(
        absl::StrCat((folder / file).string(), " exists already, and replacing it would",
                     " lock out whoever has the old set; choose another folder"));
  }

  ABSL_ASSIGN_OR_RETURN(const Identity authority,
                        Issue("probe authority", std::max(options.days, kAuthorityDays),
                              {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                               {NID_key_usage, "critical,keyCertSign,cRLSign"}},
                              nullptr));
  const auto leaf = [&](const std::string& name, const std::string& usage,
                        const std::string& alternatives) {
    return Issue(name, options.days,
                 {{NID_basic_constraints, "critical,CA:FALSE"},
                  {NID_key_usage, "critical,digitalSignature"},
                  {NID_ext_key_usage, usage},
                  {NID_subject_alt_name, alternatives}},
                 &authority);
  };
  ABSL_ASSIGN_OR_RETURN(const Identity server,
                        leaf("probe server", "serverAuth", absl::StrJoin(names, ",")));
  ABSL_ASSIGN_OR_RETURN(const Identity client,
                        leaf("probe client", "clientAuth", "DNS:probe-client"));
  ABSL_RETURN_IF_ERROR(MakeFolder(folder));
  ABSL_RETURN_IF_ERROR(Save(authority, folder / "ca"));
  ABSL_RETURN_IF_ERROR(Save(server, folder / "server"));
  return Save(client, folder / "client");
}

absl::StatusOr<Exit> RunCerts(const CertsOptions& options) {
  ABSL_RETURN_IF_ERROR(IssueCertificates(options));
  Print("Issued certificates in ", options.folder, " for ", absl::StrJoin(AllHosts(options), ", "),
        ", valid for ", options.days, " days.");
  Print(
      "The server needs ca.crt, server.crt and server.key; clients need ca.crt, client.crt and "
      "client.key.");
  Print("Keep ca.key to yourself: it can issue more.");
  return Exit::kNothingFound;
}

}  // namespace probe
