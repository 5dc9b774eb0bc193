#include "common/openssl_types.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "absl/strings/match.h"

namespace probe {
namespace {

// By default OpenSSL frees its state at exit, while gRPC's threads may still be closing a
// connection. This must come before any other use of it.
[[maybe_unused]] const int kKeptAtExit = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

Bio Open(const std::string& pem) {
  return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

int NoPassphrase(char*, int, int, void*) { return -1; }

}  // namespace

absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& pem,
                                                           const std::string& path) {
  const Bio bio = Open(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(bio.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(next);
  }
  ERR_clear_error();
  if (certificates.empty()) return absl::InvalidArgumentError(path + " holds no PEM certificate");
  return certificates;
}

absl::StatusOr<Key> ParseKey(const std::string& pem, const std::string& path) {
  Key key(PEM_read_bio_PrivateKey(Open(pem).get(), nullptr, NoPassphrase, nullptr));
  ERR_clear_error();
  if (key != nullptr) return key;
  return absl::InvalidArgumentError(
      absl::StrContains(pem, "ENCRYPTED")
          ? path + " is encrypted, which is not supported; decrypt it with `openssl pkey`"
          : path + " holds no PEM private key");
}

}  // namespace probe
