// `probe check -- COMMAND` runs a job under `probe exec`, and reports its verdicts.
// docs/check.md describes it.

#include <fcntl.h>
#include <unistd.h>

#include <ranges>
#include <set>

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "cli/commands/check/check.h"
#include "cli/commands/check/job_process.h"
#include "cli/runs/check_state.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/output.h"
#include "common/base/files.h"
#include "common/base/scratch_folder.h"
#include "common/base/token.h"
#include "common/completeness/verdict_gaps.h"
#include "common/record/record.h"

namespace probe {
namespace {

// The first makes the optimizer's state, and the second is the first ordinary one.
constexpr int kDefaultFirstSteps = 2;
constexpr absl::Duration kProgressInterval = absl::Seconds(5);

// Where a job's calls go.
struct JobDestination {
  const Connection& server;
  std::string run;
  std::filesystem::path scratch;  // For the job's config.
  std::filesystem::path spool;

  std::filesystem::path config() const { return scratch / "config.json"; }
  // Each process that trains makes this file, and holds a lock on it; see _under_check.py.
  std::filesystem::path trainers() const { return scratch / "config.json.trainers"; }
};

bool IsLocked(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const absl::Cleanup closing = [&] { close(descriptor); };
  struct flock lock = {};
  lock.l_type = F_WRLCK;
  return fcntl(descriptor, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// 0 if the first steps are not what is checked.
int64_t FirstSteps(const CheckOptions& options) {
  const bool others_choose = options.budget > 0 || !options.results.filter.steps().empty();
  if (options.steps.empty()) return others_choose ? 0 : kDefaultFirstSteps;
  int64_t count = 0;
  return absl::SimpleAtoi(options.steps, &count) ? count : 0;
}

std::string JobConfig(const CheckOptions& options, const JobDestination& to) {
  const auto absolute = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::absolute(path, ignored).string();
  };
  const Endpoint& endpoint = to.server.endpoint();
  const auto [host, port] = SplitHostPort(endpoint.address);
  const v1::Filter& filter = options.results.filter;
  nlohmann::json config = {{"task", "tensor"},
                           {"level", "mix"},
                           {"run", to.run},
                           {"step", std::vector(filter.steps().begin(), filter.steps().end())},
                           {"rank", std::vector(filter.ranks().begin(), filter.ranks().end())},
                           {"spool_path", absolute(to.spool)},
                           {"verdict_wait_seconds", 0},
                           {"tensor",
                            {{"host", host},
                             {"port", std::stoi(port)},
                             {"tls_path", absolute(endpoint.tls_path)},
                             {"tls_server_name", endpoint.server_name},
                             {"tls_passphrase_file", absolute(endpoint.passphrase_file)}}}};
  if (options.rerun) config["rerun"] = true;
  if (options.budget > 0) config["budget"] = options.budget;
  if (const int64_t first = FirstSteps(options); first > 0) config["first_steps"] = first;
  return config.dump(1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string PlanText(const CheckOptions& options) {
  const int64_t first = FirstSteps(options);
  const std::string steps = first == 1  ? "the first step"
                            : first > 1 ? "the first " + Counted(first, "step")
                            : options.results.filter.steps().empty() ? "every step"
                                                                     : "the chosen steps";
  return absl::StrCat("checking ", steps, " of the job",
                      options.budget > 0
                          ? absl::StrCat(", within a budget of ", Brief(100 * options.budget), "%")
                          : "");
}

// The job has the terminal, so progress is a whole line now and then, when there is news.
class JobProgress {
 public:
  explicit JobProgress(const JobDestination& to) : to_(to) {}

  void operator()() {
    if (absl::Now() - asked_ < kProgressInterval) return;
    asked_ = absl::Now();
    v1::GetSummaryRequest request;
    request.set_run(to_.run);
    const auto summary =
        to_.server.Ask<v1::GetSummaryResponse>(request, {.limit = absl::Seconds(2)});
    if (!summary.ok() || StoredCalls(summary->counts()) == 0) return;
    const v1::Counts& counts = summary->counts();
    const std::string line = absl::StrCat(
        "judged ", WithCommas(StoredCalls(counts) - counts.pending()), " of ",
        Counted(StoredCalls(counts), "call"), " so far, ", WithCommas(counts.failed()), " failed");
    if (std::exchange(said_, line) != line) Note(line);
  }

 private:
  const JobDestination& to_;
  absl::Time asked_ = absl::Now();
  std::string said_;
};

// Returns what went wrong with the job, as RunJobProcess does.
absl::StatusOr<std::string> RunJob(const CheckOptions& options, const JobDestination& to) {
  const std::string config = to.config();
  ABSL_RETURN_IF_ERROR(WriteFile(config, JobConfig(options, to)));
  ChildProcess::Options job{.command = {ProgramFolder() / "probe", "exec", "--config", config},
                            .keeps_output_clear = options.results.json || options.results.summary,
                            .variables = {options.stop ? "PROBE_CHECK=stop" : "PROBE_CHECK=go"}};
  if (options.from_import) job.command.emplace_back("--from-import");
  job.command.emplace_back("--");
  job.command.insert(job.command.end(), options.command.begin(), options.command.end());
  // All that the command starts is one job, so that the answer covers it all. With a name of the
  // user's, this may be just one node of a job, and the launcher tells which.
  if (options.run.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string token, NewToken());
    job.variables.push_back("PROBE_JOB=" + absl::BytesToHexString(token));
  }
  Note(PlanText(options));
  JobProgress progress(to);
  return RunJobProcess(job, progress, [&] { return IsLocked(to.trainers()); });
}

absl::Status NothingArrived(const std::string& trouble) {
  return absl::FailedPreconditionError(
      trouble.empty()
          ? "the job has ended, and no call of it has arrived, so nothing was checked"
          : "the job " + trouble + " before any call of it arrived, so nothing was checked");
}

absl::StatusOr<Exit> ReportJob(const CheckOptions& options, const JobDestination& to,
                               const std::string& trouble) {
  ResultsOptions results = options.results;
  results.run = to.run;
  results.wait = true;
  // The job's own config has chosen these.
  results.filter.clear_steps();
  results.filter.clear_ranks();
  if (!trouble.empty()) {
    AddGap(results.other_gaps, v1::Completeness::KIND_JOB_FAILED, "the job " + trouble,
           "Its own output has the cause. The calls that it had sent were checked.");
  }
  if (!results.json && !results.summary) Print();
  return RunResults(to.server.Pinning(), results);
}

}  // namespace

absl::StatusOr<Exit> CheckJob(const CheckOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const CheckState state, CheckState::BeginForJob(options.output));
  bool worth_keeping = false;
  const absl::Cleanup tidy = [&] {
    if (std::error_code ignored; !worth_keeping) std::filesystem::remove_all(state.folder, ignored);
  };
  // The file may be that of a real server, whose shared folder this one must not empty.
  std::vector<std::string> flags = {"--nfs-path", ""};
  if (!options.config.empty()) flags.insert(flags.end(), {"--config", options.config});
  for (const std::string& library : options.libraries)
    flags.insert(flags.end(), {"--load-library", library});
  ABSL_ASSIGN_OR_RETURN(const CheckServer check,
                        CheckServer::Start(state.folder, options.python, flags));
  const JobDestination to{check.server->connection(), check.run, check.server->scratch(),
                          check.server->scratch() / "spool"};
  ABSL_ASSIGN_OR_RETURN(const std::string trouble, RunJob(options, to));
  if (absl::IsNotFound(to.server.Job(to.run).status())) return NothingArrived(trouble);
  worth_keeping = true;
  absl::StatusOr<Exit> exit = ReportJob(options, to, trouble);
  Note("kept the calls and their tensors in ", state.folder.string());
  return exit;
}

absl::StatusOr<Exit> CheckJobOnServer(const CheckOptions& options, const Endpoint& endpoint) {
  ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(endpoint));
  const std::string run = !options.run.empty()
                              ? options.run
                              : absl::StrCat(absl::FormatTime("check-%Y%m%d-%H%M%S-", absl::Now(),
                                                              absl::LocalTimeZone()),
                                             getpid());
  ABSL_RETURN_IF_ERROR(ValidateRunName(run));
  // This also finds a server that is away, or a certificate that may not read, before the job runs.
  const absl::StatusOr<v1::GetSummaryResponse> before = server.Summary(run, {});
  if (!before.ok() && !absl::IsNotFound(before.status())) return before.status();
  std::set<std::string> ended_jobs;
  const v1::FindJobResponse earlier = server.Job(run).value_or(v1::FindJobResponse());
  for (const auto& job : earlier.jobs()) ended_jobs.insert(job.id());
  // A job of that name that is running may be this one's other nodes.
  if (before.ok() && IsLive(*before)) ended_jobs.erase(earlier.job());

  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path scratch, MakeScratchFolder());
  const absl::Cleanup tidy = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(scratch, ignored);
  };
  const JobDestination to{server, run, scratch,
                          std::filesystem::path(options.output) / "probe-spool"};
  ABSL_ASSIGN_OR_RETURN(const std::string trouble, RunJob(options, to));
  const absl::StatusOr<v1::FindJobResponse> job = server.Job(run);
  if (!job.ok() && !absl::IsNotFound(job.status())) return job.status();
  std::error_code ignored;
  if (!job.ok() || ended_jobs.contains(job->job()) ||
      !std::filesystem::exists(to.trainers(), ignored))
    return NothingArrived(trouble);
  // Under a name of the user's, a command that launches several times makes several jobs.
  Exit worst = Exit::kNothingFound;
  for (const auto& each : std::views::reverse(job->jobs())) {
    if (ended_jobs.contains(each.id())) continue;
    const std::string name = each.id() == job->job() ? run : absl::StrCat(run, "@", each.id());
    ABSL_ASSIGN_OR_RETURN(const Exit exit, ReportJob(options, {server, name, {}, {}}, trouble));
    if (worst != Exit::kSomethingFound && exit != Exit::kNothingFound) worst = exit;
  }
  return worst;
}

}  // namespace probe
