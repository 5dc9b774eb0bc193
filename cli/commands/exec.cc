// `probe exec` runs a job that knows nothing of probe, with capture on or with operators fixed.
// docs/dumps.md describes it.

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/commands/suspects.h"
#include "common/base/child_process.h"
#include "common/config/client_config.h"
#include "common/net/tls.h"

namespace probe {
namespace {

struct ExecOptions {
  // One of these two: the job's config, or the operators to train with the references of.
  std::string config;
  std::vector<std::string> fix_ops;
  std::vector<std::string> libraries;  // For those references.
  bool from_import = false;  // Capture begins once torch is imported, not at the first module call.
  std::vector<std::string> command;
};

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

// Becomes the command, and so returns only an error.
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

// `run`, unless it is empty, is where more operators to fix come from.
absl::StatusOr<Exit> Exec(const Endpoint& endpoint, std::string run, ExecOptions job) {
  if (run.empty() && job.config.empty() && job.fix_ops.empty()) {
    return absl::InvalidArgumentError("--config is required, or else --fix or --fix-op");
  }
  const auto add_suspects = [&](const Connection& server) -> absl::StatusOr<Exit> {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Suspect> suspects, FindSuspects(server, run));
    if (suspects.empty()) {
      return absl::FailedPreconditionError(
          absl::StrCat("no operator of \"", run, "\" is to blame, so there is nothing to fix"));
    }
    for (const Suspect& suspect : suspects) job.fix_ops.push_back(suspect.op);
    return Exit::kSomethingFound;
  };
  if (!run.empty()) {
    ABSL_RETURN_IF_ERROR(CommandLine::RunConnected(endpoint, add_suspects, &run).status());
  }
  return RunExec(job);
}

}  // namespace

void AddExecCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "exec",
      .summary = "Capture a job that knows nothing of probe, or train it with operators fixed",
      .examples = {{"On every rank of a job",
                    "exec --config config.json -- torchrun --nproc-per-node 8 train.py"},
                   {"Does the loss come back without the suspects?",
                    "exec --fix first-try -- python train.py"},
                   {"Without one operator", "exec --fix-op aten::mm -- python train.py"}}};
  auto& job = line.Keep<ExecOptions>();
  auto& run = line.Keep<std::string>();
  CLI::App& command = line.AddWithEndpoint(help, [&](const Endpoint& endpoint) {
    if (!line.job().empty() && line.job().front() == job.command.front()) job.command = line.job();
    return Exec(endpoint, run, job);
  });
  CLI::Option* config = command.add_option("--config", job.config, "The job's config.json");
  command
      .add_option("--fix", run,
                  "Train with the reference in the place of each operator that failed in this "
                  "run, or in this folder of a check")
      ->type_name("RUN")
      ->excludes(config);
  AddList(command, "--fix-op",
          "The same for an operator such as aten::mm, or an API such as Torch.mm",
          [&job](const std::string& name) {
            job.fix_ops.push_back(name);
            return name.find_first_of(":.") != std::string::npos;
          });
  command.get_option("--fix-op")->excludes(config);
  command
      .add_option("--load-library", job.libraries,
                  "A .py or .so with operators or references to fix with")
      ->allow_extra_args(false)
      ->excludes(config);
  command.add_flag("--from-import", job.from_import,
                   "Begin once torch is imported, not at the first call of a module");
  command.add_option("COMMAND", job.command, "The job, after --")->required();
}

}  // namespace probe
