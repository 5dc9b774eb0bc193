// `probe check` gives verdicts with no config and no server of the user's: of a job that it runs,
// or of a dump. docs/check.md and docs/dumps.md describe the two.

#include "cli/commands/check/check.h"

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "msprobe/dump/dump_folders.h"

namespace probe {
namespace {

constexpr const char* kJobFlags = "FOR A JOB";
constexpr const char* kDumpFlags = "FOR A DUMP";

void AddJobFlags(CLI::App& command, CheckOptions& options) {
  command.option_defaults()->group(kJobFlags);
  command
      .add_option("--steps", options.steps,
                  "How many of the job's first steps to check, or \"all\"; by default 2")
      ->type_name("N")
      ->check([](const std::string& text) {
        int64_t count = 0;
        const bool valid = text == "all" || (absl::SimpleAtoi(text, &count) && count > 0);
        return valid ? "" : "it must be a number above 0, or \"all\"";
      })
      ->excludes("--step");
  command
      .add_option("--budget", options.budget,
                  "Check a sample of every step, in this share of extra time, such as 0.03")
      ->check([](const std::string& text) {
        double share = 0;
        const bool valid = absl::SimpleAtod(text, &share) && share > 0 && share <= 1;
        return valid ? "" : "it must be above 0 and at most 1; 0.03 allows 3% more time";
      });
  command.add_flag("--rerun", options.rerun,
                   "Have the job run compiled functions uncompiled, and opaque custom functions "
                   "again, as references");
  command.add_flag("--stop", options.stop, "End the job once those steps have been captured");
  command.add_flag("--from-import", options.from_import,
                   "Begin once torch is imported, not at the first call of a module");
  command
      .add_option("--load-library", options.libraries,
                  "A .py or .so with operators or references to judge with; may be repeated")
      ->check(CLI::ExistingFile)
      ->allow_extra_args(false);
  command.add_option("--run", options.run, "With a server of your own: the run's name");
}

void AddDumpFlags(CLI::App& command, CheckOptions& options) {
  command.option_defaults()->group(kDumpFlags);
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
  command.add_option("--call-seconds", options.call_seconds, "Time that one API may take")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  command.add_flag("--chinese-headers", options.results.chinese_headers,
                   "Use msprobe's own CSV headers");
}

// InvalidArgument if any flag of that group was given.
absl::Status RefuseFlags(const CLI::App& command, std::string_view group, std::string_view why) {
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() == group && option->count() > 0)
      return absl::InvalidArgumentError(absl::StrCat(option->get_name(), why));
  }
  return absl::OkStatus();
}

absl::StatusOr<Exit> RunCheck(const CommandLine& line, const CLI::App& command,
                              const Endpoint& endpoint, CheckOptions options) {
  const bool is_job =
      !line.job().empty() && (!options.command.empty() || !FindDump(options.dump).ok());
  if (!is_job && (options.dump.empty() || !options.command.empty())) {
    return absl::InvalidArgumentError(
        "give a job after --, as in `probe check -- python train.py`, or else one DUMP");
  }
  if (!is_job) {
    ABSL_RETURN_IF_ERROR(
        RefuseFlags(command, kJobFlags, " is for a job after --, and not for a dump"));
    return CheckDump(options);
  }
  ABSL_RETURN_IF_ERROR(RefuseFlags(command, kDumpFlags, " is for a dump, and not for a job"));
  if (options.dump != line.job().front())
    return absl::InvalidArgumentError("\"" + options.dump +
                                      "\" is no flag; the whole job goes after --");
  options.command = line.job();
  const bool endless = options.steps.empty()
                           ? options.budget > 0 && options.results.filter.steps().empty()
                           : options.steps == "all";
  if (options.stop && endless)
    return absl::InvalidArgumentError("--stop needs a last step; give --steps N or --step");
  if (!line.names_server()) {
    if (options.run.empty()) return CheckJob(options);
    return absl::InvalidArgumentError(
        "--run needs --server or PROBE_SERVER; -o chooses the folder");
  }
  if (!options.config.empty() || !options.libraries.empty()) {
    return absl::InvalidArgumentError(
        "--config and --load-library set up a private server, and so cannot be used with --server "
        "or PROBE_SERVER");
  }
  return CheckJobOnServer(options, endpoint);
}

}  // namespace

void AddCheckCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "check",
      .summary = "Run a job, or a dump's calls, and report which operators compute wrong numbers",
      .examples = {{"The first two steps of a script", "check -- python train.py"},
                   {"Five steps on every rank, and then end the job",
                    "check --steps 5 --stop -- torchrun --nproc-per-node 8 train.py"},
                   {"A sample of the whole run", "check --budget 0.03 -- python train.py"},
                   {"A dump, on two accelerators", "check ./dump --device 0,1 -n 2 -o checked"}}};
  auto& options = line.Keep<CheckOptions>();
  auto& declared = line.Keep<const CLI::App*>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunCheck(line, *declared, endpoint, options); });
  declared = &command;
  command.alias("run_ut")->alias("multi_run_ut")->alias("run_overflow_check");
  command.usage("probe check [OPTIONS] -- COMMAND...\nprobe check [OPTIONS] DUMP");
  command.allow_non_standard_option_names();
  // The parser gives this the first word of a job too.
  command.add_option("DUMP,-api_info,--api_info_file", options.dump,
                     "A dump's folder, that of a step or a rank, or a dump.json");
  command.add_option("COMMAND", options.command, "The job, after --");
  command.add_option("-o,--out_path,--output", options.output,
                     "Where to put the folder that is kept, and a dump's CSV files");
  command.add_option("-config,--config_path,--config", options.config,
                     "A server's config file, for its lists and its \"verdicts\"");
  command.add_option("--python", options.python, "The interpreter that has torch and probe")
      ->capture_default_str();
  ResultsOptions& results = options.results;
  AddNumbers(command, "--rank", "ranks", *results.filter.mutable_ranks());
  AddNumbers(command, "--step", "steps", *results.filter.mutable_steps());
  AddVerdictFilter(command, results.filter);
  AddAcceptedGaps(command, results.accepted);
  command.add_flag("--json", results.json, "List every call, one JSON object a line");
  command.add_flag("--summary", results.summary,
                   "Print the exit status, the counts and the gaps as one JSON object");
  AddJobFlags(command, options);
  AddDumpFlags(command, options);
}

}  // namespace probe
