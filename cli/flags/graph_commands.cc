#include "cli/flags/command_line.h"
#include "cli/flags/pairing_flags.h"
#include "cli/graph/command.h"

namespace probe {

void AddGraphCommands(CommandLine& line) {
  auto& options = line.Keep<GraphCommand>();
  CLI::App& command = line.AddWithEndpoint(
      "graph", "Write the model graph of a run, or of two, as msprobe's .vis files",
      [&](const Endpoint& server) { return RunGraph(server, options); });
  command.allow_non_standard_option_names();
  command.add_option("RUN", options.tested, "A run, or a dump's folder or file");
  command.add_option("REFERENCE", options.reference, "Another, to compare it with");
  command.add_option("-i,--input_path", options.input,
                     "Instead, msprobe's JSON file that names one dump or two");
  command.add_option("-o,--output_path,--output", options.output,
                     "The folder for the files; ./output by default");
  command.add_flag("--json", options.json, "List the files, one JSON object a line");
  AddAcceptedGaps(command, options.accepted);
  AddPairingFlags(command, options.options, options.layer_mapping);
  command.add_flag("--overflow_check", options.overflow_check,
                   "Or -oc. Add each node's overflow level");
  command.add_flag("-cs,--complete_stack", options.complete_stack,
                   "Keep whole stacks, and not just the job's own innermost line");
}

}  // namespace probe
