#include "common/tls.h"

#include <filesystem>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/openssl_types.h"

namespace probe {
namespace {

void FreeStack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

// Returns why the first of `chain` is not acceptable, or nothing.
std::string Verify(const std::vector<Certificate>& chain,
                   const std::vector<Certificate>& authorities, TlsSide side) {
  const OpenSslPointer<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  for (const Certificate& authority : authorities) {
    X509_STORE_add_cert(store.get(), authority.get());
  }
  const OpenSslPointer<STACK_OF(X509), FreeStack> intermediates(sk_X509_new_null());
  for (size_t i = 1; i < chain.size(); ++i) sk_X509_push(intermediates.get(), chain[i].get());
  const OpenSslPointer<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  X509_STORE_CTX_init(context.get(), store.get(), chain[0].get(), intermediates.get());
  X509_STORE_CTX_set_purpose(
      context.get(), side == TlsSide::kServer ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT);
  const bool valid = X509_verify_cert(context.get()) == 1;
  ERR_clear_error();
  if (valid) return "";
  const int error = X509_STORE_CTX_get_error(context.get());
  if (error == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
      error == X509_V_ERR_CERT_SIGNATURE_FAILURE) {
    return "another authority issued it";
  }
  return absl::StrCat(X509_STORE_CTX_get_error_depth(context.get()) > 0 ? "the authority's " : "",
                      X509_verify_cert_error_string(error));
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  absl::StatusOr<std::string> pem = ReadFile(path);
  if (!absl::IsNotFound(pem.status())) return pem;
  return absl::NotFoundError(absl::StrCat(
      "the certificate file ", path, " is missing; `probe certs DIR` issues a set for tls_path"));
}

}  // namespace

absl::StatusOr<TlsFiles> LoadTlsFiles(const std::string& folder, TlsSide side) {
  const std::filesystem::path base(folder);
  const std::string own = base / (side == TlsSide::kServer ? "server" : "client");
  const std::string authority_path = base / "ca.crt";
  const std::string certificate_path = own + ".crt";
  const std::string key_path = own + ".key";

  TlsFiles files;
  ABSL_ASSIGN_OR_RETURN(files.authority, ReadPem(authority_path));
  ABSL_ASSIGN_OR_RETURN(files.certificate, ReadPem(certificate_path));
  ABSL_ASSIGN_OR_RETURN(files.key, ReadPem(key_path));
  ABSL_ASSIGN_OR_RETURN(const auto authorities, ParseCertificates(files.authority, authority_path));
  ABSL_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(files.certificate, certificate_path));
  ABSL_ASSIGN_OR_RETURN(const Key key, ParseKey(files.key, key_path));

  const bool matches = X509_check_private_key(chain[0].get(), key.get()) == 1;
  ERR_clear_error();
  if (!matches) {
    return absl::InvalidArgumentError(
        absl::StrCat("the key ", key_path, " does not match the certificate ", certificate_path));
  }
  if (const std::string problem = Verify(chain, authorities, side); !problem.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("the certificate ", certificate_path,
                                                   " is not valid under ", authority_path, ": ",
                                                   problem));
  }
  // probe does not read the list, and must not seem to honour it.
  std::error_code ignored;
  if (side == TlsSide::kServer && std::filesystem::exists(base / "crl.pem", ignored)) {
    return absl::UnimplementedError(absl::StrCat(
        (base / "crl.pem").string(), " is a revocation list, which probe cannot enforce; remove it",
        " and issue new certificates from a new authority"));
  }
  return files;
}

}  // namespace probe
