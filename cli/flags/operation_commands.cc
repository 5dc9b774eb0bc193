#include "cli/operation_commands.h"

#include "absl/strings/str_join.h"
#include "cli/certs.h"
#include "cli/flags/command_line.h"
#include "common/net/certificate.h"

namespace probe {
namespace {

void AddCerts(CommandLine& line) {
  auto& options = line.Keep<CertsOptions>();
  CLI::App& certs =
      line.AddLocal("certs", "Issue, renew and revoke certificates for a server and its clients",
                    [&] { return RunCerts(options); });
  certs.add_option("DIR", options.folder, "The folder of the set")->required();
  certs
      .add_option("--host", options.hosts,
                  "A name or address that clients will dial; may be repeated")
      ->allow_extra_args(false);
  certs.add_option("--days", options.days, "How long they are valid")
      ->check(CLI::Range(1, 36500))
      ->capture_default_str();
  CLI::Option* add =
      certs.add_option("--add", options.add, "Issue one more client certificate, into DIR/NAME")
          ->type_name("NAME");
  AddList(certs, "--role", "What it may do: " + absl::StrJoin(kRoles, ", "),
          [&](const std::string& role) {
            options.roles.push_back(role);
            return std::ranges::count(kRoles, role) > 0;
          });
  add->needs(certs.get_option("--role")->needs(add));
  AddList(certs, "--renew",
          "Issue these anew, in place: " + absl::StrJoin(kCertificatesOfSet, ", "),
          [&](const std::string& stem) {
            options.renew.push_back(stem);
            return std::ranges::count(kCertificatesOfSet, stem) > 0;
          });
  certs
      .add_option("--revoke", options.revoke,
                  "Add to DIR/crl.pem a certificate's name, file or serial number; may be repeated")
      ->allow_extra_args(false);
  certs.add_option("--tls-passphrase-file", options.passphrase_file,
                   "File with the passphrase of an encrypted ca.key");
}

}  // namespace

void AddOperationCommands(CommandLine& line) {
  AddCerts(line);

  bool& json = line.Keep<bool>();
  line.Add("status", "Show the server's clients, backlog, workers, disk and certificates",
           [&](const Connection& server) { return RunStatus(server, json); })
      .add_flag("--json", json, "As one object");

  auto& wait = line.Keep<std::optional<int>>();
  line.Add("health", "Exit with 0 if the server is serving, for a container's probes",
           [&](const Connection& server) {
             return RunHealth(server, wait.value_or(5), wait.has_value());
           })
      .add_option("--wait", wait,
                  "Seconds to wait for it to start and answer; else one try of up to 5")
      ->check(CLI::Range(1, 3600));

  auto& options = line.Keep<DoctorOptions>();
  CLI::App& doctor =
      line.AddWithEndpoint("doctor", "Find out why a job on this host cannot connect or upload",
                           [&](const Endpoint& endpoint) { return RunDoctor(endpoint, options); });
  doctor.add_option("CONFIG", options.config,
                    "The job's or its monitor's config; it wins over the flags");
  doctor.add_option("--wait", options.wait_seconds, "Seconds to wait for each answer")
      ->check(CLI::Range(1, 3600))
      ->capture_default_str();
  doctor.add_flag("--json", options.json, "One object for each step");
}

}  // namespace probe
