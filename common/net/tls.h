// The certificate folder that `tls_path` names. certs/README.md lists its files.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/net/trust.h"

namespace probe {

// In PEM. The key is not encrypted.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;
};

// What one side works with, until the folder changes.
struct TlsSet {
  TlsFiles files;
  Trust trust;
  std::string key_path;
  Holder holder;
  std::vector<Expiry> expiries;
};

// Follows a folder whose files may be replaced at any time. Thread-safe.
class TlsFolder {
 public:
  struct Options {
    std::string path;
    TlsSide side = TlsSide::kClient;
    std::string passphrase_file;  // As for ParseKey.
    bool admin = false;           // Takes admin.crt and admin.key, if they are there.

    bool operator==(const Options&) const = default;
  };

  // How long the old revocation lists stand in for a crl.pem that has gone or is unusable: enough
  // for it to be copied. After that nobody is accepted, since the new one might have named them.
  static constexpr absl::Duration kListGrace = absl::Seconds(3);

  // Checks all that can be checked without a peer: the key matches, the certificate is acceptable
  // for this side, and so is any crl.pem. An error names the file and the cause; it is NotFound for
  // a missing file.
  static absl::StatusOr<std::unique_ptr<TlsFolder>> Open(Options options);

  // Reads the files again, and returns whether the set has changed. Of an unusable set it takes as
  // much as works: the new authorities and lists, or else the new lists alone.
  bool Refresh();

  std::shared_ptr<const TlsSet> set() const;
  // Lines for the user: why the files on disk are not in use, and what expires soon.
  std::vector<std::string> Warnings() const;
  const Options& options() const { return options_; }

 private:
  // A file's text, or why there is none.
  struct File {
    std::string path;
    absl::StatusOr<std::string> text;

    bool operator==(const File&) const = default;
  };
  struct Files {
    File authority, certificate, key;
    std::optional<File> lists;

    bool operator==(const Files&) const = default;
  };

  explicit TlsFolder(Options options) : options_(std::move(options)) {}
  Files Read(bool needs_lists) const;
  // With `kept`, takes the certificate and key from it. Unless `check_own`, they need not be valid.
  absl::StatusOr<TlsSet> Load(const Files& files, const TlsSet* kept, bool check_own) const;

  const Options options_;
  absl::Mutex refresh_mu_;  // Apart from mu_, so that a slow disk holds up no connection.
  Files in_use_ ABSL_GUARDED_BY(refresh_mu_);
  std::optional<absl::Time> lists_bad_since_ ABSL_GUARDED_BY(refresh_mu_);
  bool closed_ ABSL_GUARDED_BY(refresh_mu_) = false;
  mutable absl::Mutex mu_;
  std::shared_ptr<const TlsSet> set_ ABSL_GUARDED_BY(mu_);
  std::string problem_ ABSL_GUARDED_BY(mu_);
};

// The files of a folder that TlsFolder::Open accepts.
absl::StatusOr<TlsFiles> LoadTlsFiles(const std::string& folder, TlsSide side);

}  // namespace probe
