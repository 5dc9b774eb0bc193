// Owning pointers to OpenSSL's objects, and their PEM form.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <openssl/evp.h>
#include <openssl/x509.h>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace probe {

template <auto kFree>
struct OpenSslDeleter {
  template <typename T>
  void operator()(T* object) const {
    kFree(object);
  }
};

template <typename T, auto kFree>
using OpenSslPointer = std::unique_ptr<T, OpenSslDeleter<kFree>>;

using Bio = OpenSslPointer<BIO, BIO_free>;
using Certificate = OpenSslPointer<X509, X509_free>;
using Key = OpenSslPointer<EVP_PKEY, EVP_PKEY_free>;
using RevocationList = OpenSslPointer<X509_CRL, X509_CRL_free>;

// Each returns at least one, and refuses a file that is cut short. Errors name `path`.
absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& pem,
                                                           const std::string& path);
absl::StatusOr<std::vector<RevocationList>> ParseRevocationLists(const std::string& pem,
                                                                 const std::string& path);

// Never prompts. An encrypted key's passphrase is the first line of `passphrase_file`; if that is
// empty, of the file that PROBE_TLS_PASSPHRASE_FILE names; or else PROBE_TLS_PASSPHRASE itself.
absl::StatusOr<Key> ParseKey(const std::string& pem, const std::string& path,
                             const std::string& passphrase_file);

std::string ToPem(const Certificate& certificate);
std::string ToPem(const RevocationList& list);
// Not encrypted.
std::string ToPem(const Key& key);

// The infinite future for null.
absl::Time ToTime(const ASN1_TIME* time);

}  // namespace probe
