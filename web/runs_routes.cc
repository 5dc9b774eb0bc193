// What there is to look at.

#include <set>

#include "absl/status/status_macros.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/views.h"
#include "common/base/quantities.h"
#include "common/record/jobs.h"
#include "msprobe/dump/dump_folders.h"
#include "probe/v1/operations.grpc.pb.h"
#include "web/completeness.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

// Asks no server, so that the page's frame stands while one is away.
absl::StatusOr<view::About> AboutRoute(const Request& request) {
  const Catalog& catalog = request.catalog();
  view::About out;
  if (catalog.server()) out.set_server(catalog.server()->endpoint().address);
  for (const Subject& folder : catalog.folders()) {
    out.add_folders(folder.name);
    if (!folder.has_verdicts()) out.add_dumps(folder.name);
  }
  return out;
}

// Tells a server that is frozen from one that is working on a long question. The page asks this
// while it waits for an answer.
absl::StatusOr<view::Ping> PingRoute(const Request& request) {
  constexpr int kPatienceSeconds = 5;
  const absl::StatusOr<Subject> subject = request.Run();
  const std::optional<Connection> server =
      subject.ok() ? subject->connection : request.catalog().server();
  if (!server || server->remote() == nullptr) return view::Ping();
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
  return view::Ping();
}

// Which job a name means, and all the jobs of its run, the latest first.
absl::StatusOr<view::Jobs> JobsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, subject.connection.Job(subject.run));
  view::Jobs out;
  out.set_name(found.run());
  out.set_run(JobName(found.run(), found.job()));
  for (const v1::FindJobResponse::Job& job : found.jobs()) {
    view::Job& row = *out.add_jobs();
    row.set_run(JobName(found.run(), job.id()));
    row.set_started_unix_micros(job.started_unix_micros());
    row.set_failed_calls(job.failed_calls());
    row.set_alerts(job.alerts());
  }
  return out;
}

// `name` is the one to show. The row's `run` is the one for links.
absl::StatusOr<view::RunRow> JobRow(const std::string& name, const Subject& subject, v1::Run job) {
  ABSL_ASSIGN_OR_RETURN(const JobStanding standing, JobStanding::Of(subject));
  *job.mutable_counts() = standing.summary.counts();
  job.set_name(name);
  view::RunRow row;
  view::Run& totals = *row.mutable_totals() = ViewOf(job);
  totals.set_readings(standing.monitor.readings);
  totals.set_alerts(standing.monitor.alerts);
  row.set_run(subject.name);
  row.set_started_unix_micros(job.started_unix_micros());
  row.set_size(BytesText(job.size_bytes()));
  row.set_live(IsLive(standing.summary));
  row.set_only_readings(standing.only_readings);
  *row.mutable_completeness() = standing.completeness;
  return row;
}

absl::Status AddEarlierJobs(const Subject& latest, view::RunRow& row) {
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, latest.connection.Job(latest.run));
  row.set_earlier(found.jobs_size() - 1);
  row.set_earlier_failed(std::ranges::count_if(
      found.jobs(), [](const auto& job) { return job.failed_calls() + job.alerts() > 0; }));
  return absl::OkStatus();
}

// The latest job of each run, or with the parameter "jobs" every job of that run. Newest first.
absl::Status AddServerRows(const Request& request, const Connection& server, view::Runs& out) {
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
    absl::StatusOr<view::RunRow> row = JobRow(only.empty() ? job.name() : name, subject, job);
    const absl::Status status =
        row.ok() && only.empty() ? AddEarlierJobs(subject, *row) : row.status();
    if (absl::IsNotFound(status)) continue;  // It has just been deleted.
    ABSL_RETURN_IF_ERROR(status);
    *out.add_runs() = *std::move(row);
  }
  return absl::OkStatus();
}

void DescribeDump(const Subject& subject, view::Runs::Dump& out) {
  out.set_name(subject.name);
  const absl::StatusOr<Dump> dump = FindDump(subject.dump);
  if (!dump.ok()) return out.set_problem(dump.status().message());
  std::set<uint64_t> ranks, steps;
  for (const DumpProcess& process : dump->processes) {
    ranks.insert(process.rank);
    for (const DumpFolder& folder : process.folders) steps.insert(folder.step);
  }
  out.set_ranks(ranks.size());
  out.set_steps(steps.size());
}

// "of" may be "folders" or "server". The page asks for each alone, so that the folders are listed
// while the server is away.
absl::StatusOr<view::Runs> RunsRoute(const Request& request) {
  const std::string of = request.Text("of");
  view::Runs out;
  for (const Subject& folder : request.catalog().folders()) {
    if (of == "server") break;
    if (!folder.has_verdicts()) {
      DescribeDump(folder, *out.add_dumps());
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Run> kept, folder.connection.Runs());
    if (kept.empty()) continue;
    ABSL_ASSIGN_OR_RETURN(*out.add_runs(), JobRow(folder.name, folder, kept[0]));
  }
  if (const std::optional<Connection>& server = request.catalog().server();
      server && of != "folders") {
    ABSL_RETURN_IF_ERROR(AddServerRows(request, *server, out));
  }
  return out;
}

}  // namespace

void AddRunsRoutes(Routes& routes) {
  routes.Add(AboutRoute);
  routes.Add(PingRoute);
  routes.Add(JobsRoute);
  routes.Add(RunsRoute);
}

}  // namespace probe::ui
