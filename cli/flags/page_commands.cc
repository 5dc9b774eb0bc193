#include "cli/flags/command_line.h"
#include "cli/ui/ui.h"

namespace probe {

void AddPageCommands(CommandLine& line) {
  auto& options = line.Keep<UiOptions>();
  CLI::App& ui =
      line.AddWithEndpoint("ui", "Serve the web page on this host, and print its secret address",
                           [&](const Endpoint& endpoint) { return RunUi(endpoint, options); });
  ui.add_option("SOURCE", options.names,
                "Dumps, folders that `probe check` has kept, folders of those, or a run; else the "
                "server's runs");
  ui.add_option("--port", options.port, "0 for any free one; else 7460, if that is free")
      ->check(CLI::Range(0, 65535));
}

}  // namespace probe
