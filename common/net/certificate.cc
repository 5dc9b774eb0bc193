#include "common/net/certificate.h"

#include <arpa/inet.h>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/net/openssl_types.h"

namespace probe {
namespace {

// A stranger's certificate is quoted in the log.
constexpr size_t kMostTextBytes = 256;

std::string_view Bytes(const ASN1_STRING* text) {
  return std::string_view(reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
                          ASN1_STRING_length(text))
      .substr(0, kMostTextBytes);
}

std::vector<std::string> Fields(const X509_NAME* name, int id) {
  std::vector<std::string> values;
  for (int at = -1; (at = X509_NAME_get_index_by_NID(name, id, at)) >= 0;) {
    unsigned char* text = nullptr;
    const int size =
        ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, at)));
    if (size < 0) continue;
    values.push_back(
        ValidUtf8({reinterpret_cast<char*>(text), std::min<size_t>(size, kMostTextBytes)}));
    OPENSSL_free(text);
  }
  return values;
}

std::vector<std::string> Hosts(X509* certificate) {
  const OpenSslPointer<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> hosts;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), i);
    if (name.type == GEN_DNS) hosts.push_back(ValidUtf8(Bytes(name.d.dNSName)));
    if (name.type != GEN_IPADD) continue;
    const std::string_view address = Bytes(name.d.iPAddress);
    if (address.size() != sizeof(in_addr) && address.size() != sizeof(in6_addr)) continue;
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(address.size() == sizeof(in_addr) ? AF_INET : AF_INET6, address.data(), text.data(),
              text.size());
    hosts.emplace_back(text.data());
  }
  return hosts;
}

}  // namespace

Holder Holder::Of(X509* certificate) {
  Holder holder{.serial = absl::AsciiStrToUpper(
                    absl::BytesToHexString(Bytes(X509_get0_serialNumber(certificate)))),
                .hosts = Hosts(certificate),
                .expires = ToTime(X509_get0_notAfter(certificate))};
  const X509_NAME* subject = X509_get_subject_name(certificate);
  for (std::string& name : Fields(subject, NID_commonName)) holder.name = std::move(name);
  for (const std::string& unit : Fields(subject, NID_organizationalUnitName)) {
    // Leniently, since a role that is overlooked leaves the rights of a certificate with none.
    const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(unit));
    if (std::string_view role = lower; absl::ConsumePrefix(&role, kRolePrefix)) {
      holder.roles.emplace_back(absl::StripAsciiWhitespace(role));
    }
  }
  ERR_clear_error();
  return holder;
}

std::string Holder::Text() const { return absl::StrCat("\"", name, "\" (serial ", serial, ")"); }

bool IsForHost(X509* certificate, const std::string& host) {
  constexpr int kNoAddress = -2;
  int found = X509_check_ip_asc(certificate, host.substr(0, host.find('%')).c_str(), 0);
  // To OpenSSL a leading dot would stand for every name of a domain.
  if (found == kNoAddress && !host.starts_with('.')) {
    const std::string name(absl::StripSuffix(host, "."));
    found = X509_check_host(certificate, name.c_str(), name.size(),
                            X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr);
  }
  ERR_clear_error();
  return found == 1;
}

std::string UtcText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

}  // namespace probe
