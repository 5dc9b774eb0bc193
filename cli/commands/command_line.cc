#include "cli/commands/command_line.h"

#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "cli/runs/check_state.h"
#include "cli/terminal/streams.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/config/client_config.h"
#include "common/config/python_command.h"
#include "common/record/jobs.h"
#include "msprobe/dump/dump_folders.h"

namespace probe {
namespace {

std::string FromEnvironment(const char* variable, const std::string& fallback) {
  const char* value = std::getenv(variable);
  return value == nullptr ? fallback : value;
}

}  // namespace

CommandLine::CommandLine()
    : endpoint_{FromEnvironment("PROBE_SERVER", JoinHostPort("127.0.0.1", kDefaultPort)),
                FromEnvironment("PROBE_TLS_PATH", "./"),
                FromEnvironment("PROBE_TLS_SERVER_NAME", "")} {
  endpoint_.warn = [](const std::string& line) { Note("warning: ", line); };
  app_.set_version_flag("--version", PROBE_VERSION);
  app_.require_subcommand(1);
  app_.footer(
      "To begin, run: probe check -- python train.py\nExit status: 0, nothing found; 1, something "
      "found; 2, could not tell.");
  AddServerOptions(app_);
  // For probe.Client, which must tell an error from an answer of "could not tell".
  app_.add_option("--error-file", error_file_)->group("");
  app_.get_formatter()->enable_footer_formatting(false);
}

CLI::App& CommandLine::AddLocal(const CommandHelp& help, const LocalCommand& run) {
  std::string examples = help.examples.empty() ? "" : "EXAMPLES:\n";
  for (const auto& [purpose, words] : help.examples) {
    absl::StrAppend(&examples, "  # ", purpose, "\n  probe ", words, "\n");
  }
  return *app_.add_subcommand(help.name, help.summary)
              ->group(group_)
              ->footer(examples)
              ->callback([this, run] { outcome_ = run(); });
}

CLI::App& CommandLine::AddWithEndpoint(const CommandHelp& help, const EndpointCommand& run) {
  CLI::App& command = AddLocal(help, [this, run] { return run(endpoint_); });
  AddServerOptions(command);
  return command;
}

CLI::App& CommandLine::Add(const CommandHelp& help, const Command& run, std::string* run_name) {
  return AddWithEndpoint(help, [run, run_name](const Endpoint& endpoint) {
    return RunConnected(endpoint, run, run_name);
  });
}

absl::StatusOr<Exit> CommandLine::RunConnected(const Endpoint& endpoint, const Command& run,
                                               std::string* run_name) {
  if (run_name != nullptr && !run_name->empty() && CheckState::IsIn(*run_name)) {
    ABSL_ASSIGN_OR_RETURN(const CheckServer check, CheckServer::Start(*run_name, DefaultPython()));
    *run_name = check.run;
    return run(check.server->connection());
  }
  const absl::StatusOr<Connection> server = Connection::Open(endpoint);
  absl::StatusOr<Exit> outcome = server.ok() ? run(server->Pinning()) : server.status();
  if (outcome.ok() || run_name == nullptr || run_name->empty() || !FindDump(*run_name).ok()) {
    return outcome;
  }
  const absl::Status& status = outcome.status();
  // An imported run has its folder's name, so its other errors are no sign of a mix-up.
  const bool no_run = !server.ok() || absl::IsUnavailable(status) ||
                      !ValidateRunOrJobName(*run_name).ok() ||
                      absl::IsNotFound(server->Job(*run_name).status());
  if (!no_run) return outcome;
  return absl::Status(
      status.code(),
      absl::StrCat(status.message(), " (that is a dump, which has no verdicts until `probe check ",
                   ShellWord(*run_name), "` gives them)"));
}

CLI::App& CommandLine::AddAdmin(const CommandHelp& help, const Command& run) {
  return AddWithEndpoint(help, [run](Endpoint endpoint) -> absl::StatusOr<Exit> {
    endpoint.admin = true;
    ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(std::move(endpoint)));
    return run(server);
  });
}

bool CommandLine::names_server() const {
  return !FromEnvironment("PROBE_SERVER", "").empty() || app_.count("--server") > 0 ||
         app_.get_subcommands().front()->count("--server") > 0;
}

int CommandLine::Run(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--complete") {
    Complete(app_, {argv + 2, argv + argc}, endpoint_);
    return 0;
  }
  // The parser takes its words last first, and would read msprobe's -oc as -o c.
  std::vector<std::string> words(std::make_reverse_iterator(argv + argc),
                                 std::make_reverse_iterator(argv + std::min(argc, 1)));
  const std::span<char*> given_words(argv + std::min(argc, 1), argv + argc);
  const auto dashes = std::ranges::find(given_words, std::string_view("--"));
  if (dashes != given_words.end()) job_.assign(dashes + 1, given_words.end());
  if (std::ranges::count(words, "graph") > 0)
    std::ranges::replace(words, "-oc", "--overflow_check");
  try {
    app_.parse(words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app_.exit(error);
    const std::vector<CLI::App*> given = app_.get_subcommands();
    outcome_ = absl::InvalidArgumentError(absl::StrCat(
        error.what(), "; see probe ", given.empty() ? "" : given[0]->get_name() + " ", "--help"));
  }
  if (const absl::Status written = FlushOutput(); outcome_.ok() && !written.ok())
    outcome_ = written;
  if (!outcome_.ok()) Note(outcome_.status().message());
  for (const auto& action : on_error_) {
    if (!outcome_.ok()) action(outcome_.status());
  }
  if (!outcome_.ok() && !error_file_.empty()) {
    WriteFile(error_file_, outcome_.status().ToString(absl::StatusToStringMode::kWithNoExtraData))
        .IgnoreError();
  }
  return static_cast<int>(outcome_.value_or(Exit::kCouldNotTell));
}

void CommandLine::AddServerOptions(CLI::App& command) {
  command.add_option("--server", endpoint_.address, "HOST:PORT; else PROBE_SERVER, else this host");
  command.add_option("--tls-path", endpoint_.tls_path,
                     "Folder with ca.crt, client.crt and client.key, or \"\" for plaintext; else "
                     "PROBE_TLS_PATH");
  command.add_option(
      "--tls-server-name", endpoint_.server_name,
      "The name on the server's certificate, if not its host's; else PROBE_TLS_SERVER_NAME");
  command.add_option(
      "--tls-passphrase-file", endpoint_.passphrase_file,
      "For an encrypted key; else PROBE_TLS_PASSPHRASE_FILE or PROBE_TLS_PASSPHRASE");
  for (const char* flag :
       {"--server", "--tls-path", "--tls-server-name", "--tls-passphrase-file"}) {
    command.get_option(flag)->group("SERVER");
  }
}

}  // namespace probe
