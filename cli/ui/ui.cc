#include "cli/ui/ui.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "cli/ui/routes.h"
#include "common/base/token.h"

namespace probe {
namespace {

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

}  // namespace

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

}  // namespace probe
