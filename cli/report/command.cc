#include "cli/report/command.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "cli/report/contents.h"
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

}  // namespace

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

}  // namespace probe
