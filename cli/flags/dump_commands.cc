#include "cli/dump_commands.h"

#include "absl/status/status_macros.h"
#include "cli/flags/command_line.h"
#include "cli/suspects.h"

namespace probe {
namespace {

void AddCheckOptions(CLI::App& command, CheckOptions& options) {
  command.allow_non_standard_option_names();
  command
      .add_option("DUMP,-api_info,--api_info_file", options.dump,
                  "A dump's folder, that of a step or a rank, or a dump.json")
      ->required();
  command.add_option("-o,--out_path,--output", options.output, "The folder for the CSV files");
  command.add_option("-config,--config_path,--config", options.config,
                     "msprobe's run_ut file, for its lists and its \"verdicts\"");
  command
      .add_option("-d,--device", options.devices,
                  "Where to run: numbers of accelerators, or names such as cpu and cuda:1")
      ->delimiter(',');
  command.add_option("-n,--num_splits", options.processes, "How many processes run APIs")
      ->check(CLI::Range(1, 64));
  command.add_flag("-f,--filter_api", options.distinct_only,
                   "Of calls that differ only in their tensors' values, run the first");
  command.add_option("-csv_path,--result_csv_path", options.resumed_csv,
                     "Go on with the check whose accuracy_checking_result file this is");
  command.add_flag("-save_error_data,--save_error_data", options.save_error_data,
                   "Save the tensors of failing calls");
  command.add_flag("-j,--jit_compile", options.jit_compile, "Turn on torch_npu's JIT compilation");
  command
      .add_option("--preload", options.preload,
                  "A module, .py or .so to load first, such as a backend; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--python", options.python, "The interpreter that has torch and probe")
      ->capture_default_str();
  command.add_option("--call-seconds", options.call_seconds, "Time that one API may take")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  ResultsOptions& results = options.results;
  AddNumbers(command, "--rank", "ranks", *results.filter.mutable_ranks());
  AddNumbers(command, "--step", "steps", *results.filter.mutable_steps());
  AddVerdictFilter(command, results.filter);
  AddAcceptedGaps(command, results.accepted);
  command.add_flag("--json", results.json, "List every call, one JSON object a line");
  command.add_flag("--chinese-headers", results.chinese_headers, "Use msprobe's own CSV headers");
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

void AddExec(CommandLine& line) {
  auto& job = line.Keep<ExecOptions>();
  auto& run = line.Keep<std::string>();
  CLI::App& exec = line.AddWithEndpoint(
      "exec", "Capture a job that knows nothing of probe, or train it with operators fixed",
      [&](const Endpoint& endpoint) { return Exec(endpoint, run, job); });
  CLI::Option* config = exec.add_option("--config", job.config, "The job's config.json");
  exec.add_option("--fix", run,
                  "Train with the reference in the place of each operator that failed in this "
                  "run, or in this folder of a check")
      ->type_name("RUN")
      ->excludes(config);
  AddList(exec, "--fix-op", "The same for an operator such as aten::mm, or an API such as Torch.mm",
          [&job](const std::string& name) {
            job.fix_ops.push_back(name);
            return name.find_first_of(":.") != std::string::npos;
          });
  exec.get_option("--fix-op")->excludes(config);
  exec.add_option("--load-library", job.libraries,
                  "A .py or .so with operators or references to fix with")
      ->allow_extra_args(false)
      ->excludes(config);
  exec.add_flag("--from-import", job.from_import,
                "Begin once torch is imported, not at the first call of a module");
  exec.add_option("COMMAND", job.command, "The job, after --")->required();
}

void AddSuspects(CommandLine& line) {
  auto& run = line.Keep<std::string>();
  auto& json = line.Keep<bool>();
  auto& accepted = line.Keep<GapKinds>();
  CLI::App& suspects = line.Add(
      "suspects", "List the operators that a run's failures blame, which exec --fix replaces",
      [&](const Connection& server) { return RunSuspects(server, run, accepted, json); }, &run);
  suspects.add_option("RUN", run, "A run, or the folder of a check")->required();
  AddAcceptedGaps(suspects, accepted);
  suspects.add_flag("--json", json, "One JSON object a line");
}

}  // namespace

void AddDumpCommands(CommandLine& line) {
  AddExec(line);
  AddSuspects(line);

  auto& options = line.Keep<CheckOptions>();
  CLI::App& check = line.AddLocal("check", "Run a dump's APIs again and judge them, with no server",
                                  [&] { return RunCheck(options); });
  AddCheckOptions(*check.alias("run_ut")->alias("multi_run_ut")->alias("run_overflow_check"),
                  options);
}

}  // namespace probe
