// Owning pointers to OpenSSL's objects, and their PEM form.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <openssl/evp.h>
#include <openssl/x509.h>

#include "absl/status/statusor.h"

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

// At least one certificate. Errors name `path`.
absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& pem,
                                                           const std::string& path);
// Never prompts: an encrypted key is an error.
absl::StatusOr<Key> ParseKey(const std::string& pem, const std::string& path);

}  // namespace probe
