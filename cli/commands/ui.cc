// `probe ui` serves the web page on this host. docs/page.md describes it.

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "common/base/token.h"
#include "web/routes.h"

namespace probe {
namespace {

struct UiOptions {
  std::vector<std::string> names;  // As for ui::Catalog::Open.
  std::optional<int> port;         // Unset: the usual one, or else any. 0: any.
};

// The same at each start, so that links outlive the program.
constexpr int kUsualUiPort = 7460;

std::atomic<bool> ui_stopping = false;

ui::Routes AllRoutes() {
  ui::Routes routes;
  ui::AddCallRoutes(routes);
  ui::AddCallsRoutes(routes);
  ui::AddRecordsRoutes(routes);
  ui::AddOverviewRoutes(routes);
  ui::AddMapRoutes(routes);
  ui::AddRunsRoutes(routes);
  ui::AddGraphRoutes(routes);
  ui::AddMonitorRoutes(routes);
  return routes;
}

// Prints the page's address, which holds a new secret, and serves it until a signal ends the
// process. Returns only an error.
absl::StatusOr<Exit> RunUi(const Endpoint& endpoint, const UiOptions& options) {
  ABSL_ASSIGN_OR_RETURN(ui::Catalog catalog, ui::Catalog::Open(endpoint, options.names));
  const ui::Routes routes = AllRoutes();
  const auto answer = [&](const ui::HttpRequest& http) { return routes.Answer(catalog, http); };
  ABSL_ASSIGN_OR_RETURN(const std::string random, NewToken());
  const std::string secret = absl::BytesToHexString(random);
  auto server = ui::HttpServer::Start(options.port.value_or(kUsualUiPort), secret, answer);
  if (!server.ok() && !options.port) server = ui::HttpServer::Start(0, secret, answer);
  if (!server.ok()) {
    return absl::UnavailableError(
        absl::StrCat(server.status().message(), "; --port 0 takes any free port"));
  }
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup, a hang-up stays ignored.
    const auto before = std::signal(signal, [](int) { ui_stopping = true; });
    if (signal == SIGHUP && before == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  Print("http://127.0.0.1:", (*server)->port(), "/?token=", secret);
  std::fflush(stdout);
  Note("open that address in a browser, and keep its token to yourself; Ctrl-C stops");
  if (catalog.server()) {
    if (const absl::Status reached = catalog.server()->Runs().status(); !reached.ok()) {
      Note("warning: ", reached.message(), "; the page will keep trying");
    }
  }
  while (!ui_stopping) absl::SleepFor(absl::Milliseconds(100));
  catalog.StopServers();
  // A request in hand may be waiting for minutes of a server's work, which nobody will now read.
  std::_Exit(0);
}

}  // namespace

void AddUiCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "ui",
      .summary = "Serve the web page on this host, and print its secret address",
      .examples = {
          {"The server's runs", "ui"},
          {"Two dump folders, on a port of your choosing", "ui ./dump ./dump-before --port 8080"}}};
  auto& options = line.Keep<UiOptions>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunUi(endpoint, options); });
  command.add_option(
      "SOURCE", options.names,
      "Dumps, folders that `probe check` has kept, folders of those, or a run; else the "
      "server's runs");
  command.add_option("--port", options.port, "0 for any free one; else 7460, if that is free")
      ->check(CLI::Range(0, 65535));
}

}  // namespace probe
