// `probe check` runs a dump's APIs again and judges them, with a private server.
// docs/dumps.md describes it.

#include <map>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "cli/commands/check/pool.h"
#include "cli/commands/commands.h"
#include "cli/commands/results.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/check_state.h"
#include "cli/runs/csv_export.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/views.h"
#include "common/base/files.h"
#include "common/completeness/verdict_gaps.h"
#include "common/config/client_config.h"
#include "common/config/policy_config.h"
#include "common/config/python_command.h"
#include "msprobe/shard/folder_source.h"

namespace probe {
namespace {

struct CheckOptions {
  std::string dump;
  std::string output = ".";
  std::string config;                // msprobe's run_ut file; empty for none.
  std::string resumed_csv;           // Empty: a new check.
  std::vector<std::string> devices;  // Numbers, or torch's names.
  std::vector<std::string> preload;
  std::string python = DefaultPython();
  int processes = 0;  // 0: by the devices and the cores.
  int call_seconds = 600;
  bool distinct_only = false;
  bool save_error_data = false;
  bool jit_compile = false;
  // Its filter's ranks and steps choose the folders. Its run and its CSV folder are not used.
  ResultsOptions results;
};

// What a check takes from msprobe's run_ut file.
struct Settings {
  TaskPlanner::Options planning;
  v1::Policy policy;
  std::string error_data_path;
  std::string bench_device = "cpu";
};

absl::StatusOr<Settings> ReadSettings(const CheckOptions& options) {
  Settings settings{.planning = {.distinct_only = options.distinct_only}};
  v1::Policy::Rule& convolutions = *settings.policy.add_rules();
  convolutions.set_op("dumped.*.conv*");
  convolutions.set_accept("accelerators convolve in TF32 by default, and a dump does not say");
  convolutions.set_accept_cause(v1::CAUSE_REDUCED_PRECISION);
  if (options.config.empty()) return settings;
  ABSL_ASSIGN_OR_RETURN(ConfigObject file, ConfigObject::Load(options.config));
  settings.policy.MergeFrom(ReadPolicy(file));
  file.Allow(ClientKeys());
  file.Allow(TaskNames());
  ConfigObject section = file.Object("run_ut");
  section.Allow({"is_online", "host", "port", "tls_path", "nfs_path", "rank_list", "load_library"});
  section.Allow({"tls_passphrase_file"});
  settings.planning.white_list = section.Strings("white_list");
  settings.planning.black_list = section.Strings("black_list");
  settings.error_data_path = section.String("error_data_path");
  settings.bench_device = section.String("bench_device", settings.bench_device);
  std::vector<std::string> warnings;
  ABSL_RETURN_IF_ERROR(file.Finish(warnings));
  for (const std::string& warning : warnings) Note("warning: ", warning);
  return settings;
}

absl::StatusOr<CheckServer> StartServer(const CheckOptions& options, const Settings& settings,
                                        const CheckState& state) {
  Json section = {{"bench_device", settings.bench_device}};
  if (options.save_error_data) {
    section["error_data_path"] =
        settings.error_data_path.empty() ? state.output().string() : settings.error_data_path;
  }
  const std::string config = state.folder / "server.json";
  ABSL_RETURN_IF_ERROR(WriteFile(
      config, Json{{"run_ut", section}}.dump(1, ' ', false, Json::error_handler_t::replace)));
  return CheckServer::Start(state.folder, options.python, config);
}

std::vector<Runner::Options> Runners(const CheckOptions& options, const PrivateServer& server) {
  const std::vector<std::string> devices =
      options.devices.empty() ? std::vector<std::string>{"0"} : options.devices;
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int count = options.processes > 0
                        ? options.processes
                        : std::max<int>(devices.size(), std::clamp(cores / 4, 1, 8));
  std::vector<Runner::Options> runners(count);
  for (int i = 0; i < count; ++i) {
    runners[i] = {options.python,
                  {"--device=" + devices[i % devices.size()]},
                  server.scratch(),
                  absl::StrCat("runner", i),
                  options.call_seconds};
    for (const std::string& name : options.preload) runners[i].flags.push_back("--preload=" + name);
    if (options.jit_compile) runners[i].flags.emplace_back("--jit-compile");
  }
  return runners;
}

// Keeps the chosen folders. Processes without a rank get numbers of their own.
absl::Status Choose(const v1::Filter& filter, Dump& dump) {
  for (size_t i = 1; i < dump.processes.size(); ++i) {
    dump.processes[i].rank = std::max(dump.processes[i].rank, dump.processes[i - 1].rank + 1);
  }
  std::erase_if(dump.processes, [&](DumpProcess& process) {
    std::erase_if(process.folders,
                  [&](const DumpFolder& folder) { return !Chosen(filter.steps(), folder.step); });
    return process.folders.empty() || !Chosen(filter.ranks(), process.rank);
  });
  return dump.processes.empty() ? absl::NotFoundError("the dump has none of those ranks and steps")
                                : absl::OkStatus();
}

absl::Status RunTasks(const CheckOptions& options, const Settings& settings, const Dump& dump,
                      const CheckServer& check, Problems& problems, v1::Completeness& gaps) {
  ListMatches matches(settings.planning);
  const Connection& server = check.server->connection();
  ABSL_ASSIGN_OR_RETURN(Ledger earlier, ReadLedger(server, check.run));
  RunnerPool pool(server, Runners(options, *check.server), problems);
  bool has_policy = !earlier.ranks.empty();
  if (has_policy) {
    uint64_t done = 0;
    for (const auto& [rank, held] : earlier.ranks) done += held.done.size();
    Note("going on after ", Counted(done, "API call"));
  }
  for (const DumpProcess& process : dump.processes) {
    const Ledger::Rank& held = earlier.ranks[process.rank];
    ABSL_RETURN_IF_ERROR(pool.BeginRank(check.run, process.rank, held.last_sequence));
    if (!std::exchange(has_policy, true)) {
      ABSL_RETURN_IF_ERROR(server.Recheck(check.run, settings.policy).status());
    }
    TaskPlanner planner(settings.planning);
    for (const DumpFolder& folder : process.folders) {
      const DumpStep step = ReadDumpStep(folder, problems);
      std::vector<CheckTask> tasks = planner.Plan(step);
      for (const CheckTask& task : tasks) matches.See(task);
      std::erase_if(tasks, [&](const CheckTask& task) {
        return held.done.contains(TaskKey(task.first().call));
      });
      ABSL_RETURN_IF_ERROR(pool.Run(folder, tasks));
    }
    ABSL_RETURN_IF_ERROR(pool.EndRank());
  }
  AddUnmatchedLists(matches.Unmatched(), gaps);
  return absl::OkStatus();
}

// What became of the dump's records, a line each.
std::vector<std::string> Account(const Ledger& ledger) {
  const uint64_t run = ledger.run_on_real_inputs + ledger.run_on_generated_inputs;
  std::vector<std::string> lines = {
      absl::StrCat("Of the dump's ", Counted(run + ledger.not_run.size(), "API record"), ", ",
                   WithCommas(ledger.run_on_real_inputs), " ran again on their own tensors, ",
                   WithCommas(ledger.run_on_generated_inputs), " on generated ones, and ",
                   WithCommas(ledger.not_run.size()), " did not run"),
      absl::StrCat("The dump's own results were checked for ", WithCommas(ledger.compared),
                   " of them; a finding in those is called dumped.*")};
  if (ledger.distributed > 0) {
    lines.push_back(absl::StrCat("They were not checked for ", WithCommas(ledger.distributed),
                                 " with a DTensor, whose local shards need not give the result"));
  }
  std::map<v1::Skip, std::pair<const v1::Result*, uint64_t>> reasons;
  for (const v1::Result& result : ledger.not_run) {
    ++reasons.try_emplace(result.verdict().skip(), &result, 0).first->second.second;
  }
  for (const auto& [skip, found] : reasons) {
    lines.push_back(absl::StrCat("Not run, ", Spaced(Word(skip)), ": ", WithCommas(found.second),
                                 ", such as ", found.first->name(), ": ",
                                 found.first->verdict().reason()));
  }
  return lines;
}

// The records that were not run are unknown to the server, which sees only the calls that were.
void AddRecordsNotRun(const Ledger& ledger, v1::Completeness& out) {
  SkipTally tally;
  for (const v1::Result& result : ledger.not_run) tally.Add(result, v1::Attempt(), 1);
  v1::GetSummaryResponse summary;
  tally.CopyTo(summary);
  AddSkipGaps(summary, out);
}

// `gaps` are what the dump lacks, or what could not be read of it.
absl::StatusOr<Exit> Report(const CheckOptions& options, const CheckState& state,
                            const CheckServer& check, const v1::Completeness& gaps,
                            bool& worth_keeping) {
  const Connection& server = check.server->connection();
  ABSL_ASSIGN_OR_RETURN(const Ledger ledger, ReadLedger(server, check.run));
  if (ledger.ranks.empty()) {
    worth_keeping = false;
    return absl::NotFoundError(absl::StrCat(
        options.dump, " has no API record to check; those come of levels L1 and mix, with task ",
        "statistics or tensor"));
  }
  ResultsOptions results = options.results;
  results.run = check.run;
  results.wait = results.overflows = true;
  results.other_gaps = gaps;
  AddRecordsNotRun(ledger, results.other_gaps);
  ABSL_ASSIGN_OR_RETURN(const Exit exit, RunResults(server, results));
  ABSL_ASSIGN_OR_RETURN(const auto summary, server.Summary(check.run, {}));
  if (results.json && Chosen(results.filter.outcomes(), v1::OUTCOME_SKIP)) {
    for (const v1::Result& result : ledger.not_run) PrintJson(ViewOf(result, summary));
  }
  for (const std::string& line : Account(ledger)) results.json ? Note(line) : Print(line);
  v1::ListResultsRequest every_call;
  every_call.set_run(check.run);
  const VerdictCsv::Options files = {.folder = state.output(),
                                     .time = state.time,
                                     .chinese_headers = results.chinese_headers,
                                     .ranked = summary.attempts_size() > 1,
                                     .by_api = true};
  ABSL_RETURN_IF_ERROR(ExportCsv(server, every_call, files, ledger.not_run));
  worth_keeping = !summary.findings().empty();
  if (worth_keeping) Note("kept the calls and their tensors in ", state.folder.string());
  return exit;
}

absl::StatusOr<Exit> RunCheck(const CheckOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Settings settings, ReadSettings(options));
  ABSL_ASSIGN_OR_RETURN(const Dump whole, FindDump(options.dump));
  Dump dump = whole;
  ABSL_RETURN_IF_ERROR(Choose(options.results.filter, dump));
  ABSL_ASSIGN_OR_RETURN(const CheckState state,
                        options.resumed_csv.empty()
                            ? CheckState::Begin(options.output, whole)
                            : CheckState::Resume(options.resumed_csv, whole));
  bool worth_keeping = state.resumed;
  const absl::Cleanup tidy = [&] {
    if (std::error_code ignored; !worth_keeping) std::filesystem::remove_all(state.folder, ignored);
  };
  ABSL_ASSIGN_OR_RETURN(const CheckServer check, StartServer(options, settings, state));
  Note("if this is interrupted, add -csv_path ", ShellWord(state.result_csv().string()),
       " to go on");
  Problems problems;
  ABSL_ASSIGN_OR_RETURN(const auto source, OpenFolderSource(options.dump, options.results.filter,
                                                            [](const std::string&) {}));
  v1::Completeness gaps = source->completeness();
  const absl::Status ran = RunTasks(options, settings, dump, check, problems, gaps);
  AddUnreadable(problems.Finish(), gaps);
  worth_keeping = !absl::IsNotFound(check.server->connection().Summary(check.run, {}).status());
  ABSL_RETURN_IF_ERROR(ran);
  return Report(options, state, check, gaps, worth_keeping);
}

}  // namespace

void AddCheckCommand(CommandLine& line) {
  const CommandHelp help = {.name = "check",
                            .summary = "Run a dump's APIs again and judge them, with no server",
                            .examples = {{"On this host's processor", "check ./dump"},
                                         {"On two accelerators, keeping the results",
                                          "check ./dump --device 0,1 -n 2 -o checked"}}};
  auto& options = line.Keep<CheckOptions>();
  CLI::App& command = line.AddLocal(help, [&] { return RunCheck(options); });
  command.alias("run_ut")->alias("multi_run_ut")->alias("run_overflow_check");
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

}  // namespace probe
