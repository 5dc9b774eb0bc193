// What there is to look at.

#include <set>

#include "absl/status/status_macros.h"
#include "cli/findings.h"
#include "cli/json_output.h"
#include "cli/monitor/monitor_client.h"
#include "cli/ui/routes.h"
#include "common/dump/dump_folders.h"
#include "common/quantities.h"
#include "probe/v1/operations.grpc.pb.h"

namespace probe::ui {
namespace {

// Asks no server, so that the page's frame stands while one is away.
absl::StatusOr<Json> AboutRoute(const Request& request) {
  const Catalog& catalog = request.catalog();
  Json folders = Json::array(), dumps = Json::array();
  for (const Subject& folder : catalog.folders()) {
    folders.push_back(folder.name);
    if (!folder.server) dumps.push_back(folder.name);
  }
  return Json{{"server", OrNull(catalog.server() ? catalog.server()->endpoint().address : "")},
              {"folders", std::move(folders)},
              {"dumps", std::move(dumps)}};
}

// Tells a server that is frozen from one that is working on a long question. The page asks this
// while it waits for an answer.
absl::StatusOr<Json> PingRoute(const Request& request) {
  constexpr int kPatienceSeconds = 5;
  const absl::StatusOr<Subject> subject = request.Run();
  const std::optional<Connection>& server =
      subject.ok() ? subject->server : request.catalog().server();
  if (!server) return Json::object();
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(kPatienceSeconds));
  v1::GreetResponse greeting;
  const grpc::Status status =
      v1::OperationsService::NewStub(server->channel())->Greet(&context, {}, &greeting);
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    return absl::UnavailableError(
        absl::StrCat("the server at ", server->endpoint().address,
                     " does not answer; it may be frozen, or cut off from the network"));
  }
  ABSL_RETURN_IF_ERROR(server->endpoint().Explain(status));
  return Json::object();
}

Json RunRow(const std::string& name, const v1::Run& run) {
  Json row = ToJson(run);
  row["name"] = name;
  row["checked"] = AnyValueChecked(run.counts());
  row["size"] = BytesText(run.size_bytes());
  return row;
}

Json DumpRow(const Subject& subject) {
  const absl::StatusOr<Dump> dump = FindDump(subject.dump);
  if (!dump.ok()) return {{"name", subject.name}, {"problem", dump.status().message()}};
  std::set<uint64_t> ranks, steps;
  for (const DumpProcess& process : dump->processes) {
    ranks.insert(process.rank);
    for (const DumpFolder& folder : process.folders) steps.insert(folder.step);
  }
  return {{"name", subject.name}, {"ranks", ranks.size()}, {"steps", steps.size()}};
}

// "of" may be "folders" or "server". The page asks for each alone, so that the folders are listed
// while the server is away.
absl::StatusOr<Json> RunsRoute(const Request& request) {
  const std::string of = request.Text("of");
  Json runs = Json::array(), dumps = Json::array();
  for (const Subject& folder : request.catalog().folders()) {
    if (of == "server") break;
    if (!folder.server) {
      dumps.push_back(DumpRow(folder));
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Run> kept, folder.server->Runs());
    if (!kept.empty()) runs.push_back(RunRow(folder.name, kept[0]));
  }
  if (const std::optional<Connection>& server = request.catalog().server();
      server && of != "folders") {
    ABSL_ASSIGN_OR_RETURN(std::vector<v1::Run> stored, server->Runs());
    std::ranges::stable_sort(stored, std::greater(), &v1::Run::created_unix_seconds);
    for (const v1::Run& run : stored) {
      ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor, MonitorTotalsOf(*server, run.name()));
      const absl::StatusOr<v1::GetSummaryResponse> summary = server->Summary(run.name(), {});
      if (absl::IsNotFound(summary.status())) continue;  // It has just been deleted.
      ABSL_RETURN_IF_ERROR(summary.status());
      runs.push_back(RunRow(run.name(), run));
      runs.back()["live"] = std::ranges::any_of(summary->attempts(), &v1::Attempt::connected);
      runs.back()["alerts"] = monitor.alerts;
    }
  }
  return Json{{"runs", std::move(runs)}, {"dumps", std::move(dumps)}};
}

}  // namespace

void AddRunsRoutes(Routes& routes) {
  routes.Add("about", AboutRoute);
  routes.Add("ping", PingRoute);
  routes.Add("runs", RunsRoute);
}

}  // namespace probe::ui
