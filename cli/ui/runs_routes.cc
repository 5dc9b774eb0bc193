// What there is to look at.

#include <set>

#include "absl/status/status_macros.h"
#include "cli/findings.h"
#include "cli/json_output.h"
#include "cli/monitor/monitor_client.h"
#include "cli/ui/routes.h"
#include "common/dump/dump_folders.h"
#include "common/quantities.h"

namespace probe::ui {
namespace {

// Asks no server, so that the page's frame stands while one is away.
absl::StatusOr<Json> AboutRoute(const Request& request) {
  const Catalog& catalog = request.catalog();
  Json dumps = Json::array();
  for (const Subject& folder : catalog.folders()) {
    if (!folder.server) dumps.push_back(folder.name);
  }
  return Json{{"server", OrNull(catalog.server() ? catalog.server()->endpoint().address : "")},
              {"dumps", std::move(dumps)}};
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

absl::StatusOr<Json> RunsRoute(const Request& request) {
  Json runs = Json::array(), dumps = Json::array();
  for (const Subject& folder : request.catalog().folders()) {
    if (!folder.server) {
      dumps.push_back(DumpRow(folder));
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Run> kept, folder.server->Runs());
    if (!kept.empty()) runs.push_back(RunRow(folder.name, kept[0]));
  }
  if (const std::optional<Connection>& server = request.catalog().server()) {
    ABSL_ASSIGN_OR_RETURN(std::vector<v1::Run> stored, server->Runs());
    std::ranges::stable_sort(stored, std::greater(), &v1::Run::created_unix_seconds);
    for (const v1::Run& run : stored) {
      ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor, MonitorTotalsOf(*server, run.name()));
      runs.push_back(RunRow(run.name(), run));
      runs.back()["alerts"] = monitor.alerts;
    }
  }
  return Json{{"runs", std::move(runs)}, {"dumps", std::move(dumps)}};
}

}  // namespace

void AddRunsRoutes(Routes& routes) {
  routes.Add("about", AboutRoute);
  routes.Add("runs", RunsRoute);
}

}  // namespace probe::ui
