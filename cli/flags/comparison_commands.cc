#include "cli/compare/commands.h"
#include "cli/flags/command_line.h"
#include "cli/flags/pairing_flags.h"

namespace probe {
namespace {

void AddCompareOptions(CLI::App& command, CompareCommand& options) {
  command.allow_non_standard_option_names();
  command.add_option("TESTED", options.tested, "A run, or a dump's folder or file");
  command.add_option("REFERENCE", options.reference, "The same, taken to be right");
  command.add_option("-i,--input_path", options.input,
                     "Instead, msprobe's JSON file that names two dumps");
  command.add_option("-o,--output_path,--output", options.output,
                     "Write msprobe's workbooks and advice to this folder; ./output with -i");
  command.add_option("--csv", options.csv, "Write the same tables as CSV files to this folder");
  command.add_option("--suffix", options.suffix, "Put this in those files' names");
  command.add_flag("--json", options.json, "List the findings, one JSON object a line");
  AddPairingFlags(command, options.options, options.layer_mapping);
  command.add_option("-dm,--data_mapping", options.data_mapping,
                     "A YAML file that pairs rows or records by name");
  command.add_flag("-s,--stack_mode", options.stack_mode,
                   "Add the stacks of the input file's stack_path to the table");
  command.add_flag("-c,--compare_only", options.compare_only, "Write no advice");
  // The parser reads -cm as -c -m.
  command
      .add_option_function<std::string>(
          "-m,--cell_mapping,-am,--api_mapping",
          [](const std::string&) {
            throw CLI::ValidationError("-cm and -am are for MindSpore; for PyTorch use -dm or -lm");
          })
      ->expected(0, 1)
      ->group("");
}

}  // namespace

void AddComparisonCommands(CommandLine& line) {
  auto& compared = line.Keep<CompareCommand>();
  AddCompareOptions(
      line.AddWithEndpoint("compare", "Find where two runs or dumps part",
                           [&](const Endpoint& server) { return RunCompare(server, compared); }),
      compared);

  auto& merged = line.Keep<MergeCommand>();
  CLI::App& merge =
      line.AddLocal("merge_result", "Set the ranks' workbooks of a comparison side by side",
                    [&] { return RunMergeResult(merged); });
  merge.allow_non_standard_option_names();
  merge.add_option("-i,--input_dir", merged.input, "The folder with the workbooks")->required();
  merge.add_option("-o,--output_dir", merged.output, "The folder for the merged one")->required();
  merge
      .add_option("-config,--config-path,--config", merged.config,
                  "A YAML file with the lists api and compare_index")
      ->required();
}

}  // namespace probe
