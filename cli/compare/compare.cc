#include "comparator/compare/compare.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "cli/compare/commands.h"
#include "cli/compare/mapping_files.h"
#include "cli/compare/report.h"
#include "cli/compare/result_files.h"
#include "cli/progress.h"
#include "cli/sources.h"
#include "common/config_file.h"
#include "common/dump/dump_folders.h"
#include "comparator/sources/folder_source.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using Take = absl::FunctionRef<bool(const v1::CompareResponse&)>;

constexpr int64_t kMostTensorBytes = int64_t{16} << 30;

// What only msprobe's JSON file can say.
struct InputFile {
  std::string stack_path;
  bool progress = true;
};

absl::StatusOr<InputFile> ReadInputFile(CompareCommand& command) {
  ABSL_ASSIGN_OR_RETURN(ConfigObject file, ConfigObject::Load(command.input));
  // The Python functions spell the keys "npu_json_path" and so on, and people mix them up.
  const auto path = [&](const std::string& side, bool required) {
    const std::string key = side + (file.Has(side + "_json_path") ? "_json_path" : "_path");
    const std::string given = file.String(key);
    if (given.empty() && required) file.Reject(key, "is required");
    if (std::error_code ignored; !given.empty() && !fs::exists(given, ignored)) {
      file.Reject(key, absl::StrCat("names ", given, ", which does not exist"));
    }
    return given.empty() || NamesDump(given) ? given : "./" + given;
  };
  command.tested = path("npu", true);
  command.reference = path("bench", true);
  InputFile input{path("stack", false), file.Boolean("is_print_compare_log", true)};
  std::vector<std::string> warnings;
  ABSL_RETURN_IF_ERROR(file.Finish(warnings));
  for (const std::string& warning : warnings) Note(warning);
  if (command.output.empty()) command.output = "output";
  return input;
}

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
  return command.input.empty() ? InputFile() : ReadInputFile(command);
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

absl::Status CompareOnServer(const Endpoint& endpoint, const CompareCommand& command, Take take) {
  v1::CompareRequest request;
  request.set_tested(command.tested);
  request.set_reference(command.reference);
  *request.mutable_options() = command.options;
  const absl::StatusOr<Connection> server = Connection::Open(endpoint);
  const absl::Status status = server.ok() ? server->Compare(request, take) : server.status();
  const bool of_reference = absl::StrContains(status.message(), "\"" + command.reference + "\";");
  return NeitherRunNorDump(of_reference ? command.reference : command.tested, status);
}

absl::Status CompareHere(const Endpoint& endpoint, const CompareCommand& command,
                         const InputFile& input, Problems& problems, Take take) {
  const v1::Filter filter = FilterOf(command.options);
  ABSL_ASSIGN_OR_RETURN(
      const auto tested,
      input.stack_path.empty()
          ? OpenSource(command.tested, endpoint, filter, problems)
          : OpenFolderSource(command.tested, filter, std::ref(problems), input.stack_path));
  ABSL_ASSIGN_OR_RETURN(const auto reference,
                        OpenSource(command.reference, endpoint, filter, problems));
  return CompareRuns(*tested, *reference, command.options, kMostTensorBytes, take);
}

}  // namespace

absl::StatusOr<Exit> RunCompare(const Endpoint& endpoint, CompareCommand command) {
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
    status.Update(NamesDump(command.tested) || NamesDump(command.reference)
                      ? CompareHere(endpoint, command, input, problems, take)
                      : CompareOnServer(endpoint, command, take));
  }
  ABSL_RETURN_IF_ERROR(status);
  if (!summary) return absl::DataLossError("the server's answer ended early");
  ABSL_RETURN_IF_ERROR(files.Finish());
  const bool whole = problems.Finish() == 0 && !summary->incomplete();
  ReportComparison(*summary, whole, command.json);
  files.Report();
  if (!summary->divergences().empty()) return Exit::kSomethingFound;
  return whole ? Exit::kNothingFound : Exit::kCouldNotTell;
}

}  // namespace probe
