// `probe compare` finds where two runs or dumps part. docs/compare.md describes it.

#include <malloc.h>

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/compare/checkpoints.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/input_file.h"
#include "cli/runs/job_facts.h"
#include "cli/runs/subject.h"
#include "cli/terminal/comparison_report.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/problems.h"
#include "cli/terminal/progress.h"
#include "msprobe/compare/mapping_files.h"
#include "msprobe/compare/result_files.h"
#include "msprobe/dump/dump_folders.h"

namespace probe {
namespace {

struct CompareCommand {
  // Runs or dumps; or else msprobe's JSON file, which names them.
  std::string tested;
  std::string reference;
  std::string input;
  // Folders for the workbooks and for the CSV files; empty for none.
  std::string output;
  std::string csv;
  std::string suffix;        // Of their names.
  std::string data_mapping;  // Files.
  std::string join_dimensions;
  std::optional<std::string> layer_mapping;
  v1::CompareOptions options;  // Its ranks, steps, `fuzzy_match` and `exact`.
  GapKinds accepted;
  bool stack_mode = false;
  bool compare_only = false;
  bool json = false;
};

namespace fs = std::filesystem;

absl::StatusOr<InputFile> ReadInputs(CompareCommand& command) {
  if (command.input.empty() ? command.reference.empty() : !command.tested.empty()) {
    return absl::InvalidArgumentError("give two runs or dumps, or else msprobe's file with -i");
  }
  if (!command.data_mapping.empty()) {
    ABSL_RETURN_IF_ERROR(ReadDataMapping(command.data_mapping, command.options));
  }
  if (!command.join_dimensions.empty()) {
    ABSL_RETURN_IF_ERROR(ReadJoinDimensions(command.join_dimensions, command.options));
  }
  if (command.layer_mapping) command.options.set_fuzzy_match(true);
  if (!command.layer_mapping.value_or("").empty()) {
    ABSL_RETURN_IF_ERROR(ReadLayerMapping(*command.layer_mapping, command.options));
  }
  if (command.suffix.find('/') != std::string::npos) {
    return absl::InvalidArgumentError("the suffix is part of a file's name, and cannot hold a /");
  }
  if (command.input.empty()) return InputFile();
  ABSL_ASSIGN_OR_RETURN(InputFile input, ReadInputFile(command.input, /*needs_reference=*/true));
  command.tested = input.tested;
  command.reference = input.reference;
  if (command.output.empty()) command.output = "output";
  return input;
}

// As in msprobe: one rank's files have no suffix, and the stack's column follows stack.json.
ResultFiles::Options FilesFor(const CompareCommand& command, const InputFile& input,
                              const Subject& tested) {
  ResultFiles::Options files{.workbook_folder = command.output,
                             .csv_folder = command.csv,
                             .suffix = command.suffix,
                             .advice = !command.compare_only};
  if (tested.dump.empty()) return files;
  const absl::StatusOr<Dump> dump = FindDump(tested.dump);
  if (!dump.ok()) return files;
  const fs::path& folder = dump->processes[0].folders[0].path;
  std::error_code ignored;
  files.ranked = !fs::is_regular_file(command.tested, ignored) &&
                 !fs::equivalent(command.tested, folder, ignored);
  files.stacks =
      input.stack_path.empty() ? fs::exists(folder / "stack.json", ignored) : command.stack_mode;
  return files;
}

absl::StatusOr<Exit> RunOnCheckpoints(const CompareCommand& command) {
  v1::CompareOptions others = command.options;
  others.clear_exact();
  if (others.ByteSizeLong() > 0 || !command.output.empty() || !command.csv.empty()) {
    return absl::InvalidArgumentError(
        "two checkpoints are compared with no options but --exact, --json and --accept-gaps");
  }
  ABSL_ASSIGN_OR_RETURN(
      v1::CompareSummary summary,
      CompareCheckpointsAt(command.tested, command.reference, command.options.exact()));
  AcceptGaps(command.accepted, *summary.mutable_completeness());
  return ReportComparison(summary, command.json);
}

absl::StatusOr<Exit> RunCompare(const Endpoint& endpoint, CompareCommand command) {
  // Or the memory of each pair of tensors goes back to the system, and is faulted in for the next.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  ABSL_ASSIGN_OR_RETURN(const InputFile input, ReadInputs(command));
  if (NamesCheckpoint(command.tested) || NamesCheckpoint(command.reference)) {
    return RunOnCheckpoints(command);
  }
  Subjects subjects(endpoint);
  ABSL_ASSIGN_OR_RETURN(const Subject tested,
                        input.stack_path.empty()
                            ? subjects.Find(command.tested)
                            : Subject::OfDump(command.tested, input.stack_path));
  ABSL_ASSIGN_OR_RETURN(const Subject reference, subjects.Find(command.reference));
  const ResultFiles::Options layout = FilesFor(command, input, tested);
  command.options.set_rows(!command.output.empty() || !command.csv.empty());
  command.options.set_stacks(command.options.rows() && layout.stacks);

  ResultFiles files(layout);
  Problems problems;
  std::optional<v1::CompareSummary> summary;
  absl::Status status;
  {
    Progress progress("", Progress::Elsewhere::kLineNowAndThen);
    const auto take = [&](const v1::CompareResponse& response) {
      if (response.has_summary()) {
        summary = response.summary();
      } else if (input.progress) {
        progress.Show(absl::StrCat("compared ", WithCommas(response.records_done()), " of ",
                                   Counted(response.records_total(), "record")));
      }
      return (status = files.Add(response)).ok();
    };
    status.Update(
        CompareSubjects({.warn = std::ref(problems)}, tested, reference, command.options, take));
  }
  ABSL_RETURN_IF_ERROR(status);
  if (!summary) return absl::DataLossError("the server's answer ended early");
  ABSL_RETURN_IF_ERROR(AddJobFacts(tested, reference, *summary));
  ABSL_RETURN_IF_ERROR(files.Finish());
  AddUnreadable(problems.Finish(), *summary->mutable_completeness());
  AcceptGaps(command.accepted, *summary->mutable_completeness());
  const Exit exit = ReportComparison(*summary, command.json);
  if (const std::vector<std::string>& written = files.written(); !written.empty()) {
    Note("wrote ", written[0],
         written.size() > 1 ? " and " + Counted(written.size() - 1, "more file") : "");
  }
  return exit;
}

}  // namespace

void AddCompareCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "compare",
      .summary = "Find where two runs, dumps or checkpoints part",
      .examples = {
          {"Two runs of the server", "compare new old"},
          {"Two dumps, with msprobe's workbooks", "compare ./npu-dump ./gpu-dump -o output"},
          {"Two checkpoints, by parameter", "compare step-900/ model.safetensors"}}};
  auto& options = line.Keep<CompareCommand>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunCompare(endpoint, options); });
  command.allow_non_standard_option_names();
  command.add_option("TESTED", options.tested,
                     "A run, or the folder or file of a dump or a checkpoint");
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
  command.add_option(
      "--join", options.join_dimensions,
      "A YAML file that gives the dimension along which each module's batch is split");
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

}  // namespace probe
