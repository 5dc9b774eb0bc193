#include "cli/dump_commands.h"

#include "cli/flags/command_line.h"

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
  command.add_flag("--json", results.json, "List every call, one JSON object a line");
  command.add_flag("--chinese-headers", results.chinese_headers, "Use msprobe's own CSV headers");
}

}  // namespace

void AddDumpCommands(CommandLine& line) {
  auto& job = line.Keep<ExecOptions>();
  CLI::App& exec = line.AddLocal("exec", "Capture a job that knows nothing of probe",
                                 [&] { return RunExec(job); });
  exec.add_option("--config", job.config, "The job's config.json")->required();
  exec.add_flag("--from-import", job.from_import,
                "Begin once torch is imported, not at the first call of a module");
  exec.add_option("COMMAND", job.command, "The job, after --")->required();

  auto& options = line.Keep<CheckOptions>();
  CLI::App& check = line.AddLocal("check", "Run a dump's APIs again and judge them, with no server",
                                  [&] { return RunCheck(options); });
  AddCheckOptions(*check.alias("run_ut")->alias("multi_run_ut")->alias("run_overflow_check"),
                  options);
}

}  // namespace probe
