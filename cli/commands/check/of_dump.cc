// `probe check DUMP` runs a dump's APIs again and judges them, with a private server.
// docs/dumps.md describes it.

#include <map>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "cli/commands/check/check.h"
#include "cli/commands/check/pool.h"
#include "cli/commands/results.h"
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
  section.Allow({"tls_passphrase_file", "webhook_url"});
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
  return CheckServer::Start(state.folder, options.python, {"--config", config});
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
  for (const std::string& line : Account(ledger))
    results.json || results.summary ? Note(line) : Print(line);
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

}  // namespace

absl::StatusOr<Exit> CheckDump(const CheckOptions& options) {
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

}  // namespace probe
