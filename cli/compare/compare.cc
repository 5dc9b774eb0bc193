#include <malloc.h>

#include "absl/status/status_macros.h"
#include "cli/compare/commands.h"
#include "cli/compare/input_file.h"
#include "cli/compare/mapping_files.h"
#include "cli/compare/named_runs.h"
#include "cli/compare/report.h"
#include "cli/compare/result_files.h"
#include "cli/conclusion.h"
#include "cli/progress.h"
#include "cli/sources.h"
#include "msprobe/dump/dump_folders.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<InputFile> ReadInputs(CompareCommand& command) {
  if (command.input.empty() ? command.reference.empty() : !command.tested.empty()) {
    return absl::InvalidArgumentError("give two runs or dumps, or else msprobe's file with -i");
  }
  if (!command.data_mapping.empty()) {
    ABSL_RETURN_IF_ERROR(ReadDataMapping(command.data_mapping, command.options));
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
ResultFiles::Options FilesFor(const CompareCommand& command, const InputFile& input) {
  ResultFiles::Options files{.workbook_folder = command.output,
                             .csv_folder = command.csv,
                             .suffix = command.suffix,
                             .advice = !command.compare_only};
  if (!NamesDump(command.tested)) return files;
  const absl::StatusOr<Dump> dump = FindDump(command.tested);
  if (!dump.ok()) return files;
  const fs::path& folder = dump->processes[0].folders[0].path;
  std::error_code ignored;
  files.ranked = !fs::is_regular_file(command.tested, ignored) &&
                 !fs::equivalent(command.tested, folder, ignored);
  files.stacks =
      input.stack_path.empty() ? fs::exists(folder / "stack.json", ignored) : command.stack_mode;
  return files;
}

}  // namespace

absl::StatusOr<Exit> RunCompare(const Endpoint& endpoint, CompareCommand command) {
  // Or the memory of each pair of tensors goes back to the system, and is faulted in for the next.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  ABSL_ASSIGN_OR_RETURN(const InputFile input, ReadInputs(command));
  const ResultFiles::Options layout = FilesFor(command, input);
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
    v1::CompareRequest request;
    request.set_tested(command.tested);
    request.set_reference(command.reference);
    *request.mutable_options() = command.options;
    status.Update(CompareNamed(endpoint, request, input.stack_path, problems, take));
  }
  ABSL_RETURN_IF_ERROR(status);
  if (!summary) return absl::DataLossError("the server's answer ended early");
  ABSL_RETURN_IF_ERROR(files.Finish());
  AddUnreadable(problems.Finish(), *summary->mutable_completeness());
  AcceptGaps(command.accepted, *summary->mutable_completeness());
  const Exit exit = ReportComparison(*summary, command.json);
  files.Report();
  return exit;
}

}  // namespace probe
