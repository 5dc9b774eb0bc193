#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "absl/status/status_macros.h"
#include "cli/child_process.h"
#include "cli/dump_commands.h"
#include "common/client_config.h"
#include "common/tls.h"

namespace probe {
namespace {

absl::Status CheckConfig(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const ClientConfig config, LoadClientConfig(path));
  if (config.host.empty() || config.tls_path.empty()) return absl::OkStatus();
  return TlsFolder::Open({config.tls_path, TlsSide::kClient, config.tls_passphrase_file}).status();
}

}  // namespace

absl::StatusOr<Exit> RunExec(const ExecOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckConfig(options.config));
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
