// `probe certs` issues, renews and revokes certificates. certs/README.md is its manual.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "common/base/files.h"
#include "common/net/certificate_set.h"
#include "common/net/trust.h"

namespace probe {
namespace {

// With none of `add`, `renew` and `revoke`, a whole new set is issued.
struct CertsOptions : CertificateSet {
  std::string add;  // A new client's name.
  std::vector<std::string> roles;
  std::vector<std::string> renew;   // Of kCertificatesOfSet.
  std::vector<std::string> revoke;  // Names, certificate files or serial numbers.
  std::string passphrase_file;      // For ca.key.
};

namespace fs = std::filesystem;

constexpr size_t kMostNameBytes = 64;  // X.509's limit for a common name.

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

absl::StatusOr<Certificate> ReadCertificate(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  ABSL_ASSIGN_OR_RETURN(std::vector<Certificate> chain, ParseCertificates(text, path));
  return std::move(chain[0]);
}

// Whether OpenSSL, with which clients check the server's name, would let it match nothing.
bool IsUselessWildcard(std::string_view host) {
  if (!absl::ConsumePrefix(&host, "*.")) return false;
  const std::vector<std::string_view> labels = absl::StrSplit(host, '.');
  return labels.size() < 2 || std::ranges::any_of(
                                  labels,
                                  [](std::string_view label) {
                                    return label.empty() || label.starts_with('-') ||
                                           label.ends_with('-') || absl::StrContains(label, '_');
                                  });
}

absl::Status Add(const Authority& authority, const CertsOptions& options) {
  const std::string& name = options.add;
  if (name != SafeFileName(name) || name.size() > kMostNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("--add \"", name, "\": a name is a folder's too, so it takes up to ",
                     kMostNameBytes, " letters, digits, '.', '-' and '_'"));
  }
  const fs::path folder = options.folder, out = folder / name;
  if (Exists(out)) {
    return absl::AlreadyExistsError(out.string() + " exists already; choose another name");
  }
  ABSL_ASSIGN_OR_RETURN(
      const Identity client,
      authority.Issue({.name = name, .roles = options.roles, .days = options.days}));
  ABSL_RETURN_IF_ERROR(SaveClientFolder(client, folder, out));
  Print("Issued ", Holder::Of(client.certificate.get()).Text(), " as ",
        absl::StrJoin(options.roles, " and "), ", valid for ", options.days, " days.");
  Print("Its holder needs the folder ", out.string(), " as tls_path.");
  return absl::OkStatus();
}

absl::Status Renew(const Authority& authority, const std::string& stem,
                   const CertsOptions& options) {
  const std::string path = CertificatePath(options.folder, stem);
  Profile profile = ProfileOf(stem, options);
  std::optional<Holder> old;
  if (const auto certificate = ReadCertificate(path + ".crt"); certificate.ok()) {
    old = Holder::Of(certificate->get());
    if (!old->name.empty()) profile.name = old->name;
    if (!old->roles.empty() && profile.side == TlsSide::kClient) profile.roles = old->roles;
    if (profile.side == TlsSide::kServer) AddHosts(old->hosts, profile);
  }
  ABSL_ASSIGN_OR_RETURN(const Identity renewed, authority.Issue(profile));
  ABSL_RETURN_IF_ERROR(SaveCertificate(renewed, options.folder, stem));
  Print("Issued ", path, ".crt and ", fs::path(path).filename().string(), ".key",
        profile.hosts.empty() ? "" : " for ", absl::StrJoin(profile.hosts, ", "), ", valid for ",
        options.days, " days.");
  if (old) {
    Print("Copies of the old one work until ", UtcText(old->expires), ", or until `probe certs ",
          ShellWord(options.folder), " --revoke ", old->serial, "`.");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> SerialOf(const Authority& authority, const fs::path& folder,
                                     const std::string& what) {
  for (const fs::path& path : {folder / what / "client.crt", folder / (what + ".crt"),
                               folder / what, fs::path(what) / "client.crt", fs::path(what)}) {
    if (std::error_code ignored; !fs::is_regular_file(path, ignored)) continue;
    ABSL_ASSIGN_OR_RETURN(const Certificate certificate, ReadCertificate(path));
    if (X509_cmp(certificate.get(), authority.identity().certificate.get()) == 0) {
      return absl::InvalidArgumentError(path.string() + " is the authority; replace it instead");
    }
    if (authority.HasIssued(certificate)) return Holder::Of(certificate.get()).serial;
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " was not issued by the authority in ", folder.string()));
  }
  // A short word, such as a mistyped "cafe", is no serial number unless it says so.
  std::string digits = absl::StrReplaceAll(absl::AsciiStrToUpper(what), {{":", ""}});
  const bool marked = digits.starts_with("0X");
  if (marked) digits.erase(0, 2);
  if (digits.size() >= (marked ? 1 : 16) && std::ranges::all_of(digits, absl::ascii_isxdigit)) {
    return digits;
  }
  return absl::NotFoundError(
      absl::StrCat("--revoke \"", what, "\" is no certificate's name in ", folder.string(),
                   ", no file and no serial number; write a short serial number with 0x"));
}

absl::Status Revoke(const Authority& authority, const CertsOptions& options) {
  const fs::path path = fs::path(options.folder) / "crl.pem";
  std::vector<std::string> serials;
  for (const std::string& what : options.revoke) {
    ABSL_ASSIGN_OR_RETURN(serials.emplace_back(), SerialOf(authority, options.folder, what));
  }
  std::vector<RevocationList> lists;
  if (Exists(path)) {
    ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    ABSL_ASSIGN_OR_RETURN(lists, ParseRevocationLists(text, path));
  }
  ABSL_RETURN_IF_ERROR(authority.Revoke(serials, lists));
  std::string text;
  for (const RevocationList& list : lists) text += ToPem(list);
  ABSL_RETURN_IF_ERROR(WriteFile(path, text, kEveryone));
  Print("Revoked serial ", absl::StrJoin(serials, ", "), " in ", path.string(), ".");
  Print("A server obeys it within 2 seconds of finding it in its own tls_path.");
  return absl::OkStatus();
}

absl::Status Change(const CertsOptions& options) {
  if (!options.hosts.empty() && std::ranges::count(options.renew, "server") == 0) {
    return absl::InvalidArgumentError("--host is for a new set, or for --renew server");
  }
  ABSL_ASSIGN_OR_RETURN(const Authority authority,
                        Authority::Load(options.folder, options.passphrase_file));
  // Of two revocations at once, neither may be lost.
  const int lock = open(options.folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const absl::Cleanup unlock = [lock] { close(lock); };
  flock(lock, LOCK_EX);
  // First, so that `--revoke client --renew client` means the old one.
  if (!options.revoke.empty()) ABSL_RETURN_IF_ERROR(Revoke(authority, options));
  for (const std::string& stem : options.renew) {
    ABSL_RETURN_IF_ERROR(Renew(authority, stem, options));
  }
  return options.roles.empty() ? absl::OkStatus() : Add(authority, options);
}

absl::StatusOr<Exit> RunCerts(const CertsOptions& options) {
  for (const std::string& host : options.hosts) {
    if (!IsUselessWildcard(host)) continue;
    Note("warning: --host \"", host, "\" matches no name: a wildcard needs two or more parts ",
         "after it, of letters, digits and inner hyphens, as in *.bench.example");
  }
  if (!options.roles.empty() || !options.renew.empty() || !options.revoke.empty()) {
    ABSL_RETURN_IF_ERROR(Change(options));
    return Exit::kNothingFound;
  }
  ABSL_RETURN_IF_ERROR(IssueCertificates(options));
  Print("Issued certificates in ", options.folder, " for ",
        absl::StrJoin(ProfileOf("server", options).hosts, ", "), ", valid for ", options.days,
        " days.");
  Print("With this folder as tls_path you can train, read and recheck on this host.");
  Print("A server on another host needs ca.crt, server.crt and server.key.");
  Print("Give training hosts only the folder ", (fs::path(options.folder) / kTrainingHost).string(),
        ", whose certificate can do nothing but upload.");
  Print("Keep the other keys to yourself: client.key can read every stored tensor, admin.key can ",
        "delete runs, and ca.key can issue more.");
  return Exit::kNothingFound;
}

}  // namespace

void AddCertsCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "certs",
      .summary = "Issue, renew and revoke certificates for a server and its clients",
      .examples = {
          {"A new set, for a server that is dialled by this name", "certs certs --host bench"},
          {"One that may only read", "certs certs --add dashboards --role reader"},
          {"Take it back", "certs certs --revoke dashboards"}}};
  auto& options = line.Keep<CertsOptions>();
  CLI::App& command = line.AddLocal(help, [&] { return RunCerts(options); });
  command.add_option("DIR", options.folder, "The folder of the set")->required();
  command
      .add_option("--host", options.hosts,
                  "A name or address that clients will dial; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--days", options.days, "How long they are valid")
      ->check(CLI::Range(1, 36500))
      ->capture_default_str();
  CLI::Option* add =
      command.add_option("--add", options.add, "Issue one more client certificate, into DIR/NAME")
          ->type_name("NAME");
  AddList(command, "--role", "What it may do: " + absl::StrJoin(kRoles, ", "),
          [&](const std::string& role) {
            options.roles.push_back(role);
            return std::ranges::count(kRoles, role) > 0;
          });
  add->needs(command.get_option("--role")->needs(add));
  AddList(command, "--renew",
          "Issue these anew, in place: " + absl::StrJoin(kCertificatesOfSet, ", "),
          [&](const std::string& stem) {
            options.renew.push_back(stem);
            return std::ranges::count(kCertificatesOfSet, stem) > 0;
          });
  command
      .add_option("--revoke", options.revoke,
                  "Add to DIR/crl.pem a certificate's name, file or serial number; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--tls-passphrase-file", options.passphrase_file,
                     "File with the passphrase of an encrypted ca.key");
}

}  // namespace probe
