#include "common/net/openssl_types.h"

#include <cstdlib>
#include <optional>

#include <openssl/err.h>
#include <openssl/pem.h>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"

namespace probe {
namespace {

// By default OpenSSL frees its state at exit, while gRPC's threads may still be closing a
// connection. This must come before any other use of it.
[[maybe_unused]] const int kKeptAtExit = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

Bio Open(const std::string& pem) {
  return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

// `passphrase` is a std::string, or null.
int GivePassphrase(char* buffer, int size, int, void* passphrase) {
  const auto* text = static_cast<const std::string*>(passphrase);
  if (text == nullptr || std::ssize(*text) > size) return -1;
  return static_cast<int>(text->copy(buffer, size));
}

template <typename Pointer, typename Read>
absl::StatusOr<std::vector<Pointer>> ParseAll(const std::string& pem, const std::string& path,
                                              std::string_view what, Read read) {
  const Bio bio = Open(pem);
  std::vector<Pointer> all;
  while (auto* next = read(bio.get(), nullptr, GivePassphrase, nullptr)) all.emplace_back(next);
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (!at_end) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " holds a ", what, " that is damaged or cut short"));
  }
  if (all.empty()) return absl::InvalidArgumentError(absl::StrCat(path, " holds no PEM ", what));
  return all;
}

absl::StatusOr<std::string> Passphrase(const std::string& key_path, std::string file) {
  const char* named = std::getenv("PROBE_TLS_PASSPHRASE_FILE");
  if (file.empty() && named != nullptr) file = named;
  if (!file.empty()) {
    const absl::StatusOr<std::string> text = ReadFile(file);
    if (!text.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(key_path, " needs its passphrase: ", text.status().message()));
    }
    const std::string_view line = *absl::StrSplit(*text, absl::ByAnyChar("\r\n")).begin();
    return std::string(absl::StripPrefix(line, "\xEF\xBB\xBF"));
  }
  if (const char* given = std::getenv("PROBE_TLS_PASSPHRASE")) return given;
  return absl::InvalidArgumentError(
      key_path + " is encrypted; give its passphrase in PROBE_TLS_PASSPHRASE, or in a file that " +
      "PROBE_TLS_PASSPHRASE_FILE, --tls-passphrase-file or \"tls_passphrase_file\" names");
}

template <typename Write>
std::string Pem(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  char* bytes = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &bytes));
  return {bytes, size};
}

}  // namespace

absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& pem,
                                                           const std::string& path) {
  return ParseAll<Certificate>(pem, path, "certificate", PEM_read_bio_X509);
}

absl::StatusOr<std::vector<RevocationList>> ParseRevocationLists(const std::string& pem,
                                                                 const std::string& path) {
  return ParseAll<RevocationList>(pem, path, "revocation list", PEM_read_bio_X509_CRL);
}

absl::StatusOr<Key> ParseKey(const std::string& pem, const std::string& path,
                             const std::string& passphrase_file) {
  std::optional<std::string> passphrase;
  if (absl::StrContains(pem, "BEGIN ENCRYPTED") || absl::StrContains(pem, "4,ENCRYPTED")) {
    ABSL_ASSIGN_OR_RETURN(passphrase, Passphrase(path, passphrase_file));
  }
  Key key(PEM_read_bio_PrivateKey(Open(pem).get(), nullptr, GivePassphrase,
                                  passphrase ? &*passphrase : nullptr));
  ERR_clear_error();
  if (key != nullptr) return key;
  return absl::InvalidArgumentError(passphrase ? "the passphrase does not decrypt " + path
                                               : path + " holds no whole PEM private key");
}

std::string ToPem(const Certificate& certificate) {
  return Pem([&](BIO* bio) { PEM_write_bio_X509(bio, certificate.get()); });
}

std::string ToPem(const RevocationList& list) {
  return Pem([&](BIO* bio) { PEM_write_bio_X509_CRL(bio, list.get()); });
}

std::string ToPem(const Key& key) {
  return Pem([&](BIO* bio) {
    PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

absl::Time ToTime(const ASN1_TIME* time) {
  if (time == nullptr) return absl::InfiniteFuture();
  tm parts{};
  if (ASN1_TIME_to_tm(time, &parts) != 1) return absl::InfinitePast();
  return absl::FromTM(parts, absl::UTCTimeZone());
}

}  // namespace probe
