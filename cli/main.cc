// probe: asks a probe-server which operator is wrong. This file only declares the command line.

#include <cstdlib>

#include <CLI/CLI.hpp>

#include "absl/status/status_macros.h"
#include "cli/check/state.h"
#include "cli/commands.h"
#include "cli/dump_commands.h"
#include "common/client_config.h"
#include "common/policy_config.h"
#include "common/text.h"

namespace probe {
namespace {

// Keeps a mistyped range from filling the memory.
constexpr int64_t kMaxRange = 1'000'000;

std::string FromEnvironment(const char* variable, const std::string& fallback) {
  const char* value = std::getenv(variable);
  return value == nullptr ? fallback : value;
}

// Adds an option that takes a comma-separated list, and may be repeated.
void AddList(CLI::App& command, const std::string& flag, const std::string& help,
             const std::function<bool(const std::string&)>& take) {
  const auto take_all = [=](const std::vector<std::string>& items) {
    for (const std::string& item : items) {
      if (!take(item))
        throw CLI::ValidationError(flag, absl::StrCat("\"", item, "\" is not valid. ", help));
    }
  };
  command.add_option_function<std::vector<std::string>>(flag, take_all, help)
      ->delimiter(',')
      ->allow_extra_args(false);
}

template <typename Field>
void AddNumbers(CLI::App& command, const std::string& flag, const std::string& what, Field& field) {
  AddList(
      command, flag, "Only these " + what + ", such as 0,4-6", [&field](const std::string& item) {
        const std::optional<Selection::Range> range = Selection::ParseRange(item);
        if (!range || range->last - range->first > kMaxRange ||
            std::cmp_greater(range->last, std::numeric_limits<typename Field::value_type>::max())) {
          return false;
        }
        for (int64_t i = 0; i <= range->last - range->first; ++i) field.Add(range->first + i);
        return true;
      });
}

void AddPlaceFilters(CLI::App& command, v1::Filter& filter) {
  AddNumbers(command, "--rank", "ranks", *filter.mutable_ranks());
  AddNumbers(command, "--step", "steps", *filter.mutable_steps());
  AddNumbers(command, "--attempt", "attempts of each rank", *filter.mutable_attempts());
}

void AddVerdictFilter(CLI::App& command, v1::Filter& filter) {
  AddList(command, "--verdict", "List the calls with these verdicts: " + AllWords<v1::Outcome>(),
          [&filter](const std::string& word) {
            const std::optional<v1::Outcome> outcome = FromWord<v1::Outcome>(word);
            if (outcome) filter.add_outcomes(*outcome);
            return outcome.has_value();
          });
}

void AddResultsOptions(CLI::App& command, ResultsOptions& options) {
  v1::Filter& filter = options.filter;
  command.add_option("RUN", options.run, "The run's name")->required();
  AddVerdictFilter(command, filter);
  AddList(command, "--op,--operator", "Only these operators: aten::sum.dim_IntList, sum, *norm*",
          [&filter](const std::string& op) { return filter.add_ops(ValidUtf8(op)), true; });
  AddList(command, "--module", "Only calls in modules whose names contain one of these",
          [&filter](const std::string& part) { return filter.add_modules(ValidUtf8(part)), true; });
  AddPlaceFilters(command, filter);
  command.add_flag("--all", options.all, "List every call, in place of the report");
  command.add_option("--limit", options.limit, "List at most this many calls")
      ->check(CLI::PositiveNumber);
  command.add_flag("--json", options.json, "List every call, one JSON object a line");
  CLI::Option* csv =
      command.add_option("--csv", options.csv_folder, "Also write msprobe's four CSV files here");
  command.add_flag("--chinese-headers", options.chinese_headers, "Give them msprobe's own headers")
      ->needs(csv);
}

void AddCallChoice(CLI::App& command, CallChoice& choice) {
  command.add_option("RUN", choice.run, "The run's name")->required();
  command.add_option("CALL", choice.call, "The call's id, such as 0:0:512, or its name")
      ->required();
  AddPlaceFilters(command, choice.filter);
}

void AddCaptureOptions(CLI::App& command, CaptureOptions& options) {
  command.add_option("RUN", options.run, "The run's name")->required();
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

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", PROBE_VERSION);
    app_.require_subcommand(1);
    app_.footer("Exit status: 0, nothing found; 1, something found; 2, could not tell.");
    AddServerOptions(app_);

    CLI::App& certs =
        *app_.add_subcommand("certs", "Issue certificates for a server and its clients");
    certs.add_option("DIR", certs_.folder, "The folder to put them in")->required();
    certs
        .add_option("--host", certs_.hosts,
                    "A name or address that clients will dial; may be repeated")
        ->allow_extra_args(false);
    certs.add_option("--days", certs_.days, "How long they are valid")
        ->check(CLI::Range(1, 36500))
        ->capture_default_str();
    certs.callback([this] { outcome_ = RunCerts(certs_); });

    Add("runs", "List the server's runs", [this](const Connection& server) {
      return RunRuns(server, json_);
    }).add_flag("--json", json_, "One JSON object a line");

    CLI::App& results =
        Add("results", "Report a run's verdicts, worst and earliest first",
            [this](const Connection& server) { return RunResults(server, results_); });
    AddResultsOptions(results, results_);
    results.add_flag("--wait", results_.wait, "First wait until all that has arrived is judged");
    results.add_flag("--follow", results_.follow,
                     "Print failures as they are found, until the run ends");

    CLI::App& show = Add("show", "Show one call in full", [this](const Connection& server) {
      return RunShow(server, choice_, json_);
    });
    AddCallChoice(show, choice_);
    show.add_flag("--json", json_, "One JSON object");

    CLI::App& repro =
        Add("repro", "Write a script, with its data, that repeats one call with torch alone",
            [this](const Connection& server) { return RunRepro(server, choice_, output_); });
    AddCallChoice(repro, choice_);
    repro.add_option("-o,--output", output_, "The script's path, or a folder for it");

    CLI::App& recheck =
        Add("recheck", "Judge a stored run again, and report on it",
            [this](const Connection& server) { return RunRecheck(server, recheck_, results_); });
    AddResultsOptions(recheck, results_);
    recheck.add_option("--config", recheck_.config, "A file whose \"verdicts\" apply to this run");
    recheck.add_option("--standard", recheck_.standard, "The rule to judge by: " + StandardWords());
    recheck.add_flag("--wait", "Accepted, since recheck always waits");

    AddCaptureOptions(
        Add("capture", "Turn a running job's capture on, off or up",
            [this](const Connection& server) { return RunCapture(server, capture_); }),
        capture_);
    AddDumpCommands();
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      outcome_ = absl::InvalidArgumentError(absl::StrCat(error.what(), "; see probe --help"));
    }
    if (!outcome_.ok()) Note(outcome_.status().message());
    return static_cast<int>(outcome_.value_or(Exit::kCouldNotTell));
  }

 private:
  void AddDumpCommands() {
    CLI::App& exec = *app_.add_subcommand("exec", "Capture a job that knows nothing of probe");
    exec.add_option("--config", exec_.config, "The job's config.json")->required();
    exec.add_flag("--from-import", exec_.from_import,
                  "Begin once torch is imported, not at the first call of a module");
    exec.add_option("COMMAND", exec_.command, "The job, after --")->required();
    exec.callback([this] { outcome_ = RunExec(exec_); });

    CLI::App& out = Add("export", "Write a run as msprobe's dump folder",
                        [this](const Connection& server) { return RunExport(server, export_); });
    out.add_option("RUN", export_.run, "The run's name")->required();
    out.add_option("-o,--output", export_.folder, "The dump's folder")->required();
    AddPlaceFilters(out, export_.filter);

    CLI::App& in = Add("import", "Store a dump folder as a run",
                       [this](const Connection& server) { return RunImport(server, import_); });
    in.add_option("DUMP", import_.dump, "Its folder, that of a step or a rank, or a dump.json")
        ->required();
    in.add_option("--run", import_.run, "The run's name; by default the folder's");

    CLI::App& check =
        *app_.add_subcommand("check", "Run a dump's APIs again and judge them, with no server");
    AddCheckOptions(*check.alias("run_ut")->alias("multi_run_ut"), check_);
    check.callback([this] { outcome_ = RunCheck(check_); });
  }

  using Command = std::function<absl::StatusOr<Exit>(const Connection&)>;

  // In place of a run, a command may be given the folder that a check has kept.
  absl::StatusOr<Exit> WithServer(const Command& run) {
    for (std::string* name : {&results_.run, &choice_.run}) {
      if (name->empty() || !CheckState::IsIn(*name)) continue;
      ABSL_ASSIGN_OR_RETURN(const CheckServer check, CheckServer::Start(*name, check_.python, ""));
      *name = check.run;
      return run(check.server->connection());
    }
    ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(endpoint_));
    return run(server);
  }

  void AddServerOptions(CLI::App& command) {
    command.add_option("--server", endpoint_.address,
                       "HOST:PORT; else PROBE_SERVER, else this host");
    command.add_option("--tls-path", endpoint_.tls_path,
                       "Folder with ca.crt, client.crt and client.key, or \"\" for plaintext; else "
                       "PROBE_TLS_PATH");
  }

  // A command that talks to the server.
  CLI::App& Add(const std::string& name, const std::string& help, const Command& run) {
    CLI::App& command = *app_.add_subcommand(name, help);
    AddServerOptions(command);
    command.callback([this, run] { outcome_ = WithServer(run); });
    return command;
  }

  CLI::App app_{"Finds the operator that computes wrong numbers.", "probe"};
  Endpoint endpoint_{FromEnvironment("PROBE_SERVER", JoinHostPort("127.0.0.1", kDefaultPort)),
                     FromEnvironment("PROBE_TLS_PATH", "./")};
  CertsOptions certs_;
  ResultsOptions results_;
  RecheckOptions recheck_;
  CaptureOptions capture_;
  ExecOptions exec_;
  ExportOptions export_;
  ImportOptions import_;
  CheckOptions check_;
  CallChoice choice_;
  std::string output_;
  bool json_ = false;
  absl::StatusOr<Exit> outcome_;
};

}  // namespace
}  // namespace probe

int main(int argc, char** argv) { return probe::CommandLine().Run(argc, argv); }
