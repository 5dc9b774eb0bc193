#include "cli/commands.h"
#include "cli/flags/command_line.h"

namespace probe {

void AddOperationCommands(CommandLine& line) {
  auto& options = line.Keep<CertsOptions>();
  CLI::App& certs = line.AddLocal("certs", "Issue certificates for a server and its clients",
                                  [&] { return RunCerts(options); });
  certs.add_option("DIR", options.folder, "The folder to put them in")->required();
  certs
      .add_option("--host", options.hosts,
                  "A name or address that clients will dial; may be repeated")
      ->allow_extra_args(false);
  certs.add_option("--days", options.days, "How long they are valid")
      ->check(CLI::Range(1, 36500))
      ->capture_default_str();
}

}  // namespace probe
