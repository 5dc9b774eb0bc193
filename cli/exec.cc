#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "cli/child_process.h"
#include "cli/dump_commands.h"
#include "common/config/client_config.h"
#include "common/net/tls.h"

namespace probe {
namespace {

absl::Status CheckConfig(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const ClientConfig config, LoadClientConfig(path));
  if (config.host.empty() || config.tls_path.empty()) return absl::OkStatus();
  return TlsFolder::Open({config.tls_path, TlsSide::kClient, config.tls_passphrase_file}).status();
}

// The whole config of a job whose operators are fixed.
absl::StatusOr<std::string> FixConfig(const ExecOptions& options) {
  using Json = nlohmann::json;
  Json section = {{"fix_ops", options.fix_ops}, {"load_library", Json::array()}};
  for (const std::string& library : options.libraries) {
    if (access(library.c_str(), R_OK) != 0) {
      return absl::ErrnoToStatus(errno, "cannot read " + library);
    }
    std::error_code ignored;
    section["load_library"].push_back(std::filesystem::absolute(library, ignored).string());
  }
  return Json{{"task", "free_benchmark"}, {"free_benchmark", section}}.dump(
      -1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

absl::StatusOr<Exit> RunExec(const ExecOptions& options) {
  if (options.fix_ops.empty()) {
    ABSL_RETURN_IF_ERROR(CheckConfig(options.config));
    unsetenv("PROBE_EXEC_FIX");
  } else {
    ABSL_ASSIGN_OR_RETURN(const std::string config, FixConfig(options));
    setenv("PROBE_EXEC_FIX", config.c_str(), 1);
  }
  std::error_code ignored;
  const std::filesystem::path startup = ProgramFolder().parent_path() / "share/probe/exec";
  if (!std::filesystem::exists(startup / "sitecustomize.py", ignored)) {
    return absl::NotFoundError(
        absl::StrCat("probe's installation lacks ", startup.string(), "/sitecustomize.py"));
  }
  std::string path = startup;
  if (const char* theirs = std::getenv("PYTHONPATH"); theirs != nullptr && *theirs != '\0') {
    absl::StrAppend(&path, ":", theirs);
  }
  setenv("PYTHONPATH", path.c_str(), 1);
  setenv("PROBE_EXEC_CONFIG", std::filesystem::absolute(options.config, ignored).c_str(), 1);
  setenv("PROBE_EXEC_FROM", options.from_import ? "import" : "model", 1);
  setenv("PROBE_EXEC_PID", absl::StrCat(getpid()).c_str(), 1);
  const std::vector<char*> arguments = ArgumentVector(options.command);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot run " + options.command[0]);
}

}  // namespace probe
