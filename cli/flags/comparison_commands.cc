#include "cli/compare/commands.h"
#include "cli/flags/command_line.h"
#include "cli/flags/pairing_flags.h"
#include "cli/gradients/commands.h"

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
  AddAcceptedGaps(command, options.accepted);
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

void AddCompareGrads(CommandLine& line) {
  auto& options = line.Keep<CompareGradsCommand>();
  CLI::App& command =
      line.AddLocal("compare-grads", "Find where the gradients of two runs of grad_probe part",
                    [&] { return RunCompareGrads(options); });
  command.add_option("FIRST", options.first, "A dump_path, or one rank's folder")->required();
  command.add_option("SECOND", options.second, "The other run's")->required();
  command.add_option("-o,--output", options.output,
                     "Write similarities.csv and its pictures to this folder");
  const auto add_share = [&](const std::string& flag, double& share, const std::string& help) {
    command.add_option_function<double>(
        flag,
        [flag, &share](double value) {
          if (std::isnan(value) || value < 0 || value > 1) {
            throw CLI::ValidationError(flag + " must be from 0 to 1");
          }
          share = value;
        },
        absl::StrCat(help, "; ", share, " by default"));
  };
  add_share("--least-at-first", options.limits.least_at_first,
            "The least similarity at a parameter's first step");
  add_share("--most-fall", options.limits.most_fall, "The most that it may fall in one step");
  add_share("--norm-tolerance", options.limits.norm_tolerance,
            "By what share of the greater two norms may differ");
  command.add_flag("--all-pictures", options.all_pictures, "Draw a picture of every parameter");
  command.add_flag_callback("--no-pictures", [&] { options.pictures = false; }, "Draw none");
  command.add_option("--python", options.python, "The interpreter that has matplotlib");
  command.add_flag("--json", options.json, "List the findings, one JSON object a line");
}

}  // namespace

void AddComparisonCommands(CommandLine& line) {
  auto& compared = line.Keep<CompareCommand>();
  AddCompareOptions(
      line.AddWithEndpoint("compare", "Find where two runs or dumps part",
                           [&](const Endpoint& server) { return RunCompare(server, compared); }),
      compared);

  AddCompareGrads(line);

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
