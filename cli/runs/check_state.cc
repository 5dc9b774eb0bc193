#include "cli/runs/check_state.h"

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress.h"
#include "common/base/files.h"
#include "common/record/record.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kResultStem = "accuracy_checking_result_";
constexpr std::string_view kFingerprintFile = "dump_fingerprint";
// It is empty. A command line may hold a secret, and is not kept.
constexpr std::string_view kJobFile = "check_of_a_job";
constexpr size_t kTimeDigits = 14;

std::string Fingerprint(const Dump& dump) {
  std::string parts;
  for (const DumpProcess& process : dump.processes) parts += View(process.Fingerprint());
  return absl::BytesToHexString(View(DigestOf(parts))) + "\n";
}

CheckState StateAt(const fs::path& output, std::string_view time) {
  return {(output.empty() ? "." : output) / fs::path(absl::StrCat("probe_check_", time)),
          std::string(time)};
}

absl::StatusOr<CheckState> NewState(const fs::path& output, std::string_view marker,
                                    std::string_view contents) {
  ABSL_RETURN_IF_ERROR(MakeFolder(output));
  // Checks that begin in the same second take the following ones.
  for (absl::Time time = absl::Now();; time += absl::Seconds(1)) {
    CheckState state =
        StateAt(output, absl::FormatTime("%Y%m%d%H%M%S", time, absl::LocalTimeZone()));
    std::error_code error;
    if (!fs::exists(state.result_csv(), error) && fs::create_directory(state.folder, error)) {
      fs::permissions(state.folder, static_cast<fs::perms>(0750), error);
      ABSL_RETURN_IF_ERROR(WriteFile(state.folder / marker, contents));
      return state;
    }
    if (error) return absl::ErrnoToStatus(error.value(), "cannot create " + state.folder.string());
  }
}

}  // namespace

fs::path CheckState::result_csv() const {
  return output() / absl::StrCat(kResultStem, time, ".csv");
}

bool CheckState::IsIn(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / kFingerprintFile, ignored) ||
         fs::is_regular_file(folder / kJobFile, ignored);
}

absl::StatusOr<CheckState> CheckState::Begin(const fs::path& output, const Dump& dump) {
  return NewState(output, kFingerprintFile, Fingerprint(dump));
}

absl::StatusOr<CheckState> CheckState::BeginForJob(const fs::path& output) {
  return NewState(output, kJobFile, "");
}

absl::StatusOr<CheckState> CheckState::Resume(const fs::path& csv, const Dump& dump) {
  const std::string name = csv.filename();
  const std::string_view time = absl::StripPrefix(name, kResultStem).substr(0, kTimeDigits);
  if (!name.starts_with(kResultStem) || time.size() != kTimeDigits ||
      !std::ranges::all_of(time, absl::ascii_isdigit)) {
    return absl::InvalidArgumentError(absl::StrCat("the file to resume must be called ",
                                                   kResultStem, "<14 digits>.csv, not ", name));
  }
  CheckState state = StateAt(csv.parent_path(), time);
  if (IsIn(state.folder)) {
    if (ReadFile(state.folder / kFingerprintFile).value_or("") != Fingerprint(dump)) {
      return absl::FailedPreconditionError(
          absl::StrCat(csv.string(), " is of a check of another dump, or the dump has changed"));
    }
    state.resumed = true;
    return state;
  }
  ABSL_ASSIGN_OR_RETURN(const std::string rows, ReadFile(csv));
  ABSL_RETURN_IF_ERROR(WriteFile(csv.string() + ".bak", rows));
  const fs::path details =
      state.output() / ("accuracy_checking_details_" + name.substr(kResultStem.size()));
  if (const absl::StatusOr<std::string> bytes = ReadFile(details); bytes.ok()) {
    ABSL_RETURN_IF_ERROR(WriteFile(details.string() + ".bak", *bytes));
  }
  Note("there is no ", state.folder.string(),
       " to go on from, so every call is checked; the earlier rows are in *.bak");
  ABSL_RETURN_IF_ERROR(MakeFolder(state.folder));
  ABSL_RETURN_IF_ERROR(WriteFile(state.folder / kFingerprintFile, Fingerprint(dump)));
  return state;
}

absl::StatusOr<CheckServer> CheckServer::Start(const fs::path& folder, const std::string& python,
                                               const std::vector<std::string>& flags) {
  const fs::path references = ProgramFolder().parent_path() / "share/probe/check_references.py";
  PrivateServer::Options options{folder / "store", {"--python", python}};
  options.flags.insert(options.flags.end(), flags.begin(), flags.end());
  if (std::error_code ignored; fs::exists(folder / kFingerprintFile, ignored))
    options.flags.insert(options.flags.end(), {"--load-library", references});
  const Progress progress("starting a private server");
  CheckServer self;
  ABSL_ASSIGN_OR_RETURN(self.server, PrivateServer::Start(options));
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Run> runs, self.server->connection().Runs());
  // Named for its folder, the commands that the report suggests work as they stand.
  self.run = !runs.empty()                           ? runs[0].name()
             : ValidateRunName(folder.string()).ok() ? folder.string()
                                                     : folder.filename().string();
  return self;
}

}  // namespace probe
