// `probe report` writes a run's verdicts into a file that others can read without probe.

#include <filesystem>

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/report/contents.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/name_filters.h"
#include "common/base/files.h"

namespace probe {
namespace {

absl::Status CheckDestination(const std::filesystem::path& path) {
  if (path.empty()) return absl::OkStatus();
  if (std::error_code ignored; !path.has_filename() || is_directory(path, ignored)) {
    return absl::InvalidArgumentError(path.string() + " is a folder; name a file for the report");
  }
  return absl::OkStatus();
}

absl::Status WriteReport(const std::filesystem::path& path, const std::string& text) {
  ABSL_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  ABSL_RETURN_IF_ERROR(WriteFile(path, text));
  Print("Wrote ", path.string());
  return absl::OkStatus();
}

void TellFormatsApart(ReportFiles& files) {
  if (files.junit.empty() && files.page.ends_with(".xml"))
    files.junit = std::exchange(files.page, "");
}

// Writes the error as the JUnit file, if one was asked for, so that CI never reads an earlier pass.
void ReportError(const std::string& run, ReportFiles files, const absl::Status& error) {
  TellFormatsApart(files);
  if (files.junit.empty() || files.junit == files.page || !CheckDestination(files.junit).ok())
    return;
  const ReportContents contents{.run = run, .errors = {{"error", std::string(error.message())}}};
  absl::Status written = MakeFolder(std::filesystem::path(files.junit).parent_path());
  written.Update(WriteFile(files.junit, ReportJUnit(contents)));
  if (std::error_code ignored; !written.ok()) std::filesystem::remove(files.junit, ignored);
}

absl::StatusOr<Exit> RunReport(const Connection& server, ReportOptions options) {
  TellFormatsApart(options);
  if (options.page == options.junit) {
    return absl::InvalidArgumentError(options.page.empty()
                                          ? "-o FILE or --junit FILE is required"
                                          : "-o and --junit must name different files");
  }
  ABSL_RETURN_IF_ERROR(CheckDestination(options.page));
  ABSL_RETURN_IF_ERROR(CheckDestination(options.junit));
  // In case this process is killed while it waits.
  ReportError(options.run, options, absl::AbortedError("probe report did not finish"));
  ABSL_ASSIGN_OR_RETURN(const ReportContents contents, GatherReport(server, options));
  Print("Run ", contents.run, ": ", contents.conclusion);
  for (const std::string& line : contents.gap_lines) Print(line);
  if (!options.page.empty()) ABSL_RETURN_IF_ERROR(WriteReport(options.page, ReportPage(contents)));
  if (!options.junit.empty()) {
    ABSL_RETURN_IF_ERROR(WriteReport(options.junit, ReportJUnit(contents)));
  }
  if (options.values) Note("it holds values of your tensors");
  return contents.exit;
}

}  // namespace

void AddReportCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "report",
      .summary = "Write a run's verdicts as one HTML file to send, or as JUnit XML",
      .examples = {
          {"A page for a vendor, with no tensor's values", "report first-try -o report.html"},
          {"With values, and repros to download", "report first-try -o report.html --values"},
          {"For CI", "report first-try --wait --junit probe.xml"}}};
  auto& options = line.Keep<ReportOptions>();
  CLI::App& command = line.Add(
      help,
      [&](const Connection& server) {
        ResolveNamesAloud(server, options.run, options.filter);
        return RunReport(server, options);
      },
      &options.run);
  AddRunName(command, options.run);
  command.add_option("-o,--output", options.page, "The HTML file; JUnit XML if it ends in .xml");
  command.add_option("--junit", options.junit, "The JUnit XML file");
  command.add_flag("--values", options.values,
                   "Put in values and statistics of tensors, and repros with their data");
  command.add_flag("--wait", options.wait, "First wait until all that has arrived is judged");
  command.add_flag("--verbatim", options.verbatim,
                   "Keep whole paths, and the strings and comments of source lines");
  AddCallFilters(command, options.filter);
  AddAcceptedGaps(command, options.accepted);
  // The flags are read as they were typed, since an error may have kept them from being stored.
  line.OnError([&command](const absl::Status& error) {
    const auto given = [&](const char* name) {
      const std::vector<std::string>& words = command.get_option(name)->results();
      return words.empty() ? "" : words.back();
    };
    ReportError(given("RUN"), {given("--output"), given("--junit")}, error);
  });
}

}  // namespace probe
