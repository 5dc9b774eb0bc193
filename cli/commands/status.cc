// `probe status` shows a server's clients, backlog, workers, disk and certificates.
// docs/operations.md describes it.

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/views.h"
#include "common/base/quantities.h"
#include "common/base/text.h"
#include "common/net/certificate.h"
#include "probe/v1/operations.grpc.pb.h"

namespace probe {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kMostHosts = 4;
constexpr int kMostFailingRuns = 20;

std::string TimeText(int64_t unix_seconds) { return UtcText(absl::FromUnixSeconds(unix_seconds)); }

void AddClients(const v1::GetStatusResponse& status, Rows& rows) {
  rows.push_back({"clients", Counted(status.clients_size(), "rank") + " uploading"});
  std::map<std::string, std::multiset<std::string>> runs;
  for (const auto& client : status.clients()) runs[client.run()].insert(client.host());
  for (const auto& [run, ranks] : runs) {
    const std::set<std::string> hosts(ranks.begin(), ranks.end());
    rows.push_back({"", absl::StrCat("run \"", run, "\": ", Counted(ranks.size(), "rank"), " on ",
                                     hosts.size() > kMostHosts ? Counted(hosts.size(), "host")
                                                               : absl::StrJoin(hosts, ", "))});
  }
}

void AddFindings(const v1::GetStatusResponse& status, Rows& rows) {
  const auto& runs = status.failing_runs();
  rows.push_back({"findings", runs.empty() ? "none in any run's latest job"
                                           : "in " + Counted(runs.size(), "run")});
  for (int i = 0; i < std::min(runs.size(), kMostFailingRuns); ++i) {
    rows.push_back(
        {"", absl::StrCat("run \"", runs[i].run(), "\": ", Counted(runs[i].findings(), "finding"),
                          ", in ", Counted(runs[i].failed_calls(), "failed call"))});
  }
  if (runs.size() > kMostFailingRuns) rows.push_back({"", "... and more, which --json lists"});
}

std::string DiskText(const v1::GetStatusResponse::Disk& disk) {
  return absl::StrCat(
      BytesText(disk.used_bytes()), " used",
      disk.quota_bytes() == 0 ? "" : " of a quota of " + BytesText(disk.quota_bytes()), ", ",
      BytesText(disk.free_bytes()), " free", disk.full() ? "; FULL" : "");
}

void AddCertificates(const v1::GetStatusResponse& status, Rows& rows) {
  if (!status.tls())
    rows.push_back({"tls", "none: anyone who can reach the server may do anything"});
  for (const auto& expiry : status.expiries()) {
    rows.push_back({Spaced(expiry.kind()), absl::StrCat("\"", expiry.name(), "\", until ",
                                                        TimeText(expiry.unix_seconds()))});
  }
  for (const auto& caller : status.callers()) {
    rows.push_back(
        {"caller",
         absl::StrCat(Holder{caller.name(), caller.serial()}.Text(), " as ",
                      caller.roles().empty() ? "no role" : absl::StrJoin(caller.roles(), " and "),
                      ", until ", TimeText(caller.expires_unix_seconds()))});
  }
}

absl::StatusOr<Exit> RunStatus(const Connection& server, bool json) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Minutes(2)));
  v1::GetStatusResponse status;
  const grpc::Status asked =
      v1::OperationsService::NewStub(server.channel())->GetStatus(&context, {}, &status);
  ABSL_RETURN_IF_ERROR(server.endpoint().Explain(asked));
  if (json) {
    PrintJson(status);
    return Exit::kNothingFound;
  }
  Rows rows = {{"server", absl::StrCat(server.endpoint().address, ", version ", status.version(),
                                       ", up since ", TimeText(status.started_unix_seconds()))}};
  AddClients(status, rows);
  rows.push_back({"backlog", Counted(status.backlog(), "call") + " waiting for a verdict"});
  // Workers of other hosts run here too, and are not among those that are wanted.
  const auto& workers = status.workers();
  rows.push_back({"workers", absl::StrCat(workers.running(),
                                          workers.running() > workers.wanted()
                                              ? ""
                                              : absl::StrCat(" of ", workers.wanted()),
                                          " running")});
  rows.push_back({"store", absl::StrCat(Counted(status.runs(), "run"), " with ",
                                        Counted(StoredCalls(status.counts()), "call"))});
  AddFindings(status, rows);
  rows.push_back({"disk", DiskText(status.disk())});
  AddCertificates(status, rows);
  for (const std::string& warning : status.warnings()) rows.push_back({"WARNING", warning});
  PrintTable(rows);
  return Exit::kNothingFound;
}

}  // namespace

void AddStatusCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "status",
      .summary = "Show the server's clients, backlog, workers, disk and certificates",
      .examples = {{"Of another host's server", "status --server bench:59208"}}};
  bool& json = line.Keep<bool>();
  line.Add(help, [&](const Connection& server) { return RunStatus(server, json); })
      .add_flag("--json", json, "As one object");
}

}  // namespace probe
