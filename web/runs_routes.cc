// What there is to look at.

#include <set>

#include "absl/status/status_macros.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/json_output.h"
#include "common/base/quantities.h"
#include "common/record/jobs.h"
#include "msprobe/dump/dump_folders.h"
#include "probe/v1/operations.grpc.pb.h"
#include "web/completeness.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

// Asks no server, so that the page's frame stands while one is away.
absl::StatusOr<Json> AboutRoute(const Request& request) {
  const Catalog& catalog = request.catalog();
  Json folders = Json::array(), dumps = Json::array();
  for (const Subject& folder : catalog.folders()) {
    folders.push_back(folder.name);
    if (!folder.has_verdicts()) dumps.push_back(folder.name);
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
  const std::optional<Connection> server =
      subject.ok() ? subject->connection : request.catalog().server();
  if (!server || server->remote() == nullptr) return Json::object();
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

// Which job a name means, and all the jobs of its run, the latest first.
absl::StatusOr<Json> JobsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, subject.connection.Job(subject.run));
  Json jobs = Json::array();
  for (const v1::FindJobResponse::Job& job : found.jobs()) {
    jobs.push_back({{"run", JobName(found.run(), job.id())},
                    {"started_unix_micros", job.started_unix_micros()},
                    {"failed_calls", job.failed_calls()},
                    {"alerts", job.alerts()}});
  }
  return Json{
      {"name", found.run()}, {"run", JobName(found.run(), found.job())}, {"jobs", std::move(jobs)}};
}

// `name` is the one to show. The row's "run" is the one for links.
absl::StatusOr<Json> JobRow(const std::string& name, const Subject& subject, v1::Run job) {
  ABSL_ASSIGN_OR_RETURN(const JobStanding standing, JobStanding::Of(subject));
  *job.mutable_counts() = standing.summary.counts();
  Json row = ToJson(job);
  row["name"] = name;
  row["run"] = subject.name;
  row["started_unix_micros"] = job.started_unix_micros();
  row["size"] = BytesText(job.size_bytes());
  row["live"] = IsLive(standing.summary);
  row["alerts"] = standing.monitor.alerts;
  row["only_readings"] = standing.only_readings;
  row["completeness"] = standing.completeness;
  return row;
}

// Says how many earlier jobs the run has, and how many of the last few had failed calls or alerts.
absl::Status AddEarlierJobs(const Subject& latest, Json& row) {
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, latest.connection.Job(latest.run));
  row["earlier"] = found.jobs_size() - 1;
  row["earlier_failed"] = std::ranges::count_if(
      found.jobs(), [](const auto& job) { return job.failed_calls() + job.alerts() > 0; });
  return absl::OkStatus();
}

// The latest job of each run, or with the parameter "jobs" every job of that run. Newest first.
absl::Status AddServerRows(const Request& request, const Connection& server, Json& rows) {
  const std::string only = request.Text("jobs");
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Run> jobs, server.Runs());
  if (only.empty()) {
    jobs = LatestJobs(std::move(jobs));
  } else {
    std::erase_if(jobs, [&](const v1::Run& job) { return job.name() != only; });
  }
  std::ranges::stable_sort(jobs, std::greater(), &v1::Run::started_unix_micros);
  for (const v1::Run& job : jobs) {
    if (request.Gone()) return absl::CancelledError("nobody waits for the answer");
    const std::string name = JobName(job.name(), job.job());
    const Subject subject{name, server, name};
    absl::StatusOr<Json> row = JobRow(only.empty() ? job.name() : name, subject, job);
    const absl::Status status =
        row.ok() && only.empty() ? AddEarlierJobs(subject, *row) : row.status();
    if (absl::IsNotFound(status)) continue;  // It has just been deleted.
    ABSL_RETURN_IF_ERROR(status);
    rows.push_back(*std::move(row));
  }
  return absl::OkStatus();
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
    if (!folder.has_verdicts()) {
      dumps.push_back(DumpRow(folder));
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Run> kept, folder.connection.Runs());
    if (kept.empty()) continue;
    ABSL_ASSIGN_OR_RETURN(runs.emplace_back(), JobRow(folder.name, folder, kept[0]));
  }
  if (const std::optional<Connection>& server = request.catalog().server();
      server && of != "folders") {
    ABSL_RETURN_IF_ERROR(AddServerRows(request, *server, runs));
  }
  return Json{{"runs", std::move(runs)}, {"dumps", std::move(dumps)}};
}

}  // namespace

void AddRunsRoutes(Routes& routes) {
  routes.Add("about", AboutRoute);
  routes.Add("ping", PingRoute);
  routes.Add("jobs", JobsRoute);
  routes.Add("runs", RunsRoute);
}

}  // namespace probe::ui
