#include "cli/commands.h"
#include "cli/flags/command_line.h"
#include "cli/name_filters.h"
#include "cli/report/command.h"
#include "common/base/at_least.h"
#include "common/base/text.h"
#include "common/config/policy_config.h"

namespace probe {
namespace {

void AddCallFilters(CLI::App& command, v1::Filter& filter) {
  AddList(command, "--op,--operator", "Only these operators: aten::sum.dim_IntList, sum, *norm*",
          [&filter](const std::string& op) { return filter.add_ops(ValidUtf8(op)), true; });
  AddList(command, "--module", "Only calls in modules whose names contain one of these",
          [&filter](const std::string& part) { return filter.add_modules(ValidUtf8(part)), true; });
  AddPlaceFilters(command, filter);
}

void AddReport(CommandLine& line) {
  auto& options = line.Keep<ReportOptions>();
  CLI::App& command = line.Add(
      "report", "Write a run's verdicts as one HTML file to send, or as JUnit XML",
      [&](const Connection& server) {
        ResolveNamesAloud(server, options.run, options.filter);
        return RunReport(server, options);
      },
      &options.run);
  command.add_option("RUN", options.run, "The run's name, or NAME@JOB for one of its earlier jobs")
      ->required();
  command.add_option("-o,--output", options.page, "The HTML file; JUnit XML if it ends in .xml");
  command.add_option("--junit", options.junit, "The JUnit XML file");
  command.add_flag("--values", options.values,
                   "Put in values and statistics of tensors, and repros with their data");
  command.add_flag("--wait", options.wait, "First wait until all that has arrived is judged");
  command.add_flag("--verbatim", options.verbatim,
                   "Keep whole paths, and the strings and comments of source lines");
  AddCallFilters(command, options.filter);
  AddAcceptedGaps(command, options.accepted);
  // The flags are read as they were typed, since an error may have kept them from being stored.
  line.OnError([&command](const absl::Status& error) {
    const auto given = [&](const char* name) {
      const std::vector<std::string>& words = command.get_option(name)->results();
      return words.empty() ? "" : words.back();
    };
    ReportError(given("RUN"), {given("--output"), given("--junit")}, error);
  });
}

void AddResultsOptions(CLI::App& command, ResultsOptions& options) {
  command.add_option("RUN", options.run, "The run's name, or NAME@JOB for one of its earlier jobs")
      ->required();
  AddVerdictFilter(command, options.filter);
  AddCallFilters(command, options.filter);
  AddAcceptedGaps(command, options.accepted);
  command.add_flag("--summary", options.summary,
                   "Print the exit status, the counts and the gaps as one JSON object");
  command.add_flag("--all", options.all, "List every call, in place of the report");
  command.add_option("--limit", options.limit, "List at most this many calls")->check(AtLeast(1));
  command.add_flag("--json", options.json, "List every call, one JSON object a line");
  CLI::Option* csv =
      command.add_option("--csv", options.csv_folder, "Also write msprobe's four CSV files here");
  command.add_flag("--chinese-headers", options.chinese_headers, "Give them msprobe's own headers")
      ->needs(csv);
}

void AddCallChoice(CLI::App& command, CallChoice& choice) {
  command.add_option("RUN", choice.run, "The run's name, or NAME@JOB for one of its earlier jobs")
      ->required();
  command.add_option("CALL", choice.call, "The call's id, such as 0:0:512, or its name")
      ->required();
  AddPlaceFilters(command, choice.filter);
}

void AddCaptureOptions(CLI::App& command, CaptureOptions& options) {
  command.add_option("RUN", options.run, "The run's name, or NAME@JOB for one of its earlier jobs")
      ->required();
  command
      .add_option("ORDER", options.order,
                  "on: every step; off: none; up: whole steps, or a new budget; send: the flight "
                  "recorder's calls; reset: as the config says")
      ->required()
      ->check(CLI::IsMember({"on", "off", "up", "send", "reset"}));
  command.add_option("--budget", options.budget, "The share of time that capture may take");
  command.add_option("--steps", options.steps, "How many steps to capture whole")
      ->check(CLI::Range(1, 1'000'000));
  AddNumbers(command, "--rank", "ranks", *options.filter.mutable_ranks());
}

}  // namespace

void AddResultCommands(CommandLine& line) {
  auto& json = line.Keep<bool>();
  auto& all_jobs = line.Keep<bool>();
  CLI::App& runs =
      line.Add("runs", "List the server's runs, each with its latest job",
               [&](const Connection& server) { return RunRuns(server, all_jobs, json); });
  runs.add_flag("--all", all_jobs, "List the earlier jobs too");
  runs.add_flag("--json", json, "One JSON object a line");

  auto& options = line.Keep<ResultsOptions>();
  CLI::App& results = line.Add(
      "results", "Report a run's verdicts, worst and earliest first",
      [&](const Connection& server) {
        ResolveNamesAloud(server, options.run, options.filter);
        return RunResults(server, options);
      },
      &options.run);
  AddResultsOptions(results, options);
  results.add_flag("--wait", options.wait, "First wait until all that has arrived is judged");
  results.add_flag("--follow", options.follow,
                   "Print failures as they are found, until the run ends");

  auto& choice = line.Keep<CallChoice>();
  CLI::App& show = line.Add(
      "show", "Show one call in full",
      [&](const Connection& server) { return RunShow(server, choice, json); }, &choice.run);
  AddCallChoice(show, choice);
  show.add_flag("--json", json, "One JSON object");

  auto& output = line.Keep<std::string>();
  CLI::App& repro = line.Add(
      "repro", "Write a script, with its data, that repeats one call with torch alone",
      [&](const Connection& server) { return RunRepro(server, choice, output); }, &choice.run);
  AddCallChoice(repro, choice);
  repro.add_option("-o,--output", output,
                   "The script's path, as given; or a folder for it, which exists or ends in /");

  AddReport(line);

  auto& policy = line.Keep<RecheckOptions>();
  CLI::App& recheck = line.Add(
      "recheck", "Judge a stored run again, and report on it",
      [&](const Connection& server) {
        ResolveNamesAloud(server, options.run, options.filter);
        return RunRecheck(server, policy, options);
      },
      &options.run);
  AddResultsOptions(recheck, options);
  recheck.add_option("--config", policy.config, "A file whose \"verdicts\" apply to this run");
  recheck.add_option("--standard", policy.standard, "The rule to judge by: " + StandardWords());
  recheck.add_flag("--wait", "Accepted, since recheck always waits");

  auto& capture = line.Keep<CaptureOptions>();
  AddCaptureOptions(line.Add("capture", "Turn a running job's capture on, off or up",
                             [&](const Connection& server) { return RunCapture(server, capture); }),
                    capture);
}

}  // namespace probe
