#include "cli/report/command.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "cli/report/contents.h"
#include "common/files.h"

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

}  // namespace

absl::StatusOr<Exit> RunReport(const Connection& server, ReportOptions options) {
  if (options.junit.empty() && options.page.ends_with(".xml")) {
    options.junit = std::exchange(options.page, "");
  }
  if (options.page == options.junit) {
    return absl::InvalidArgumentError(options.page.empty()
                                          ? "-o FILE or --junit FILE is required"
                                          : "-o and --junit must name different files");
  }
  ABSL_RETURN_IF_ERROR(CheckDestination(options.page));
  ABSL_RETURN_IF_ERROR(CheckDestination(options.junit));
  ABSL_ASSIGN_OR_RETURN(const ReportContents contents, GatherReport(server, options));
  Print("Run ", contents.run, ": ", contents.conclusion);
  if (!options.page.empty()) ABSL_RETURN_IF_ERROR(WriteReport(options.page, ReportPage(contents)));
  if (!options.junit.empty()) {
    ABSL_RETURN_IF_ERROR(WriteReport(options.junit, ReportJUnit(contents)));
  }
  if (options.values) Note("it holds values of your tensors");
  return contents.exit;
}

}  // namespace probe
