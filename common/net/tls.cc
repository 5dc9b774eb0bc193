#include "common/net/tls.h"

#include <filesystem>

#include <openssl/err.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/files.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

// A link that leads nowhere counts, and so does a file that cannot be looked at.
bool IsThere(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

// The name that the certificate and its key share.
std::string Stem(const TlsFolder::Options& options) {
  const fs::path folder(options.path);
  const char* usual = options.side == TlsSide::kServer ? "server" : "client";
  for (const char* name : {options.admin ? "admin" : usual, usual, "tls"}) {
    const std::string stem = folder / name;
    if (IsThere(stem + ".crt") && IsThere(stem + ".key")) return stem;
  }
  return folder / (IsThere(folder / "tls.crt") || IsThere(folder / "tls.key") ? "tls" : usual);
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  absl::StatusOr<std::string> pem = ReadFile(path);
  if (!absl::IsNotFound(pem.status())) return pem;
  if (path.ends_with("crl.pem")) {
    return absl::FailedPreconditionError(absl::StrCat("the revocation list ", path, " is gone"));
  }
  return absl::NotFoundError(absl::StrCat(
      "the certificate file ", path, " is missing; `probe certs DIR` issues a set for tls_path"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<TlsFolder>> TlsFolder::Open(Options options) {
  std::unique_ptr<TlsFolder> self(new TlsFolder(std::move(options)));
  Files files = self->Read(/*needs_lists=*/false);
  ABSL_ASSIGN_OR_RETURN(TlsSet set, self->Load(files, nullptr, /*check_own=*/true));
  absl::MutexLock refreshing(self->refresh_mu_), lock(self->mu_);
  self->in_use_ = std::move(files);
  self->set_ = std::make_shared<TlsSet>(std::move(set));
  return self;
}

TlsFolder::Files TlsFolder::Read(bool needs_lists) const {
  const auto read = [](const std::string& path) { return File{path, ReadPem(path)}; };
  const fs::path folder(options_.path);
  const std::string stem = Stem(options_);
  Files files{read(folder / "ca.crt"), read(stem + ".crt"), read(stem + ".key")};
  if (needs_lists || IsThere(folder / "crl.pem")) files.lists = read(folder / "crl.pem");
  return files;
}

absl::StatusOr<TlsSet> TlsFolder::Load(const Files& files, const TlsSet* kept,
                                       bool check_own) const {
  TlsFiles pem;
  ABSL_ASSIGN_OR_RETURN(pem.authority, files.authority.text);
  ABSL_ASSIGN_OR_RETURN(pem.certificate, files.certificate.text);
  ABSL_ASSIGN_OR_RETURN(pem.key, files.key.text);
  ABSL_ASSIGN_OR_RETURN(auto authorities, ParseCertificates(pem.authority, files.authority.path));
  ABSL_ASSIGN_OR_RETURN(const auto chain,
                        ParseCertificates(pem.certificate, files.certificate.path));
  // The passphrase of a key that is kept may have been replaced already.
  ABSL_ASSIGN_OR_RETURN(const Key key, ParseKey(kept == nullptr ? pem.key : kept->files.key,
                                                files.key.path, options_.passphrase_file));
  const bool matches = X509_check_private_key(chain[0].get(), key.get()) == 1;
  ERR_clear_error();
  if (!matches) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the key ", files.key.path, " does not match the certificate ", files.certificate.path));
  }
  // gRPC gets what was checked, free of whatever else an editor or a tool left in the files.
  pem = {.authority = std::move(pem.authority), .key = ToPem(key)};
  for (const Certificate& link : chain) pem.certificate += ToPem(link);

  Trust trust(std::move(authorities));
  if (files.lists) {
    ABSL_RETURN_IF_ERROR(files.lists->text.status());
    ABSL_RETURN_IF_ERROR(trust.SetLists(*files.lists->text, files.lists->path, chain));
  }
  Admission own = trust.CheckOwn(chain, options_.side);
  if (!own.accepted() && check_own) {
    return absl::InvalidArgumentError(absl::StrCat("the certificate ", files.certificate.path,
                                                   " is not valid under ", files.authority.path,
                                                   ": ", own.problem, own.remark));
  }
  if (!own.accepted()) own.expiries = kept->expiries;
  return TlsSet{std::move(pem), std::move(trust), files.key.path, std::move(own.holder),
                std::move(own.expiries)};
}

bool TlsFolder::Refresh() {
  absl::MutexLock refreshing(refresh_mu_);
  const std::shared_ptr<const TlsSet> old = set();
  Files files = Read(/*needs_lists=*/in_use_.lists.has_value());
  std::optional<TlsSet> next;
  std::string problem;
  if (files != in_use_ || closed_) {
    absl::StatusOr<TlsSet> loaded = Load(files, nullptr, /*check_own=*/true);
    if (!loaded.ok()) {
      problem = absl::StrCat("the earlier certificates stay in use: ", loaded.status().message());
      files.certificate = in_use_.certificate;
      files.key = in_use_.key;
      loaded = Load(files, old.get(), /*check_own=*/true);
    }
    if (!loaded.ok()) {
      files.authority = in_use_.authority;
      loaded = Load(files, old.get(), /*check_own=*/false);
    }
    if (loaded.ok()) {
      if (files != in_use_ || closed_) next = *std::move(loaded);
      in_use_ = std::move(files);
      lists_bad_since_.reset();
      closed_ = false;
    } else {
      if (!lists_bad_since_) lists_bad_since_ = absl::Now();
      if (absl::Now() - *lists_bad_since_ >= kListGrace) {
        problem = absl::StrCat("every peer is refused: ", loaded.status().message());
        if (!std::exchange(closed_, true)) {
          next.emplace(old->files, Trust(*ParseCertificates(old->files.authority, "")),
                       old->key_path, old->holder, old->expiries);
          next->trust.Close(std::string(loaded.status().message()));
        }
      }
    }
  } else {
    lists_bad_since_.reset();
  }
  absl::MutexLock lock(mu_);
  problem_ = std::move(problem);
  if (next) set_ = std::make_shared<TlsSet>(*std::move(next));
  return set_ != old;
}

std::shared_ptr<const TlsSet> TlsFolder::set() const {
  absl::MutexLock lock(mu_);
  return set_;
}

std::vector<std::string> TlsFolder::Warnings() const {
  absl::MutexLock lock(mu_);
  std::vector<std::string> warnings = {problem_};
  for (const Expiry& expiry : set_->expiries) warnings.push_back(expiry.Warning());
  std::erase(warnings, "");
  return warnings;
}

absl::StatusOr<TlsFiles> LoadTlsFiles(const std::string& folder, TlsSide side) {
  ABSL_ASSIGN_OR_RETURN(const auto opened, TlsFolder::Open({folder, side}));
  return opened->set()->files;
}

}  // namespace probe
