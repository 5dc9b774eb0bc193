#include "cli/runs/job_facts.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/completeness/completeness.h"
#include "common/record/jobs.h"
#include "common/record/stream_file.h"
#include "common/record/stream_folder.h"

namespace probe {
namespace {

using Job = v1::FindJobResponse::Job;

std::optional<v1::Hello> HelloOf(const StreamFiles& files) {
  absl::StatusOr<StreamReader> reader =
      StreamReader::Open(files.parts.empty() ? files.tally : files.parts.front().path);
  v1::UploadRequest first;
  if (!reader.ok() || !reader->Next(first).value_or(false) || !first.has_hello())
    return std::nullopt;
  return first.hello();
}

// A job that cannot reach the server is unknown to it, but most likely has the last job's spool.
void AddUndeliveredJob(const v1::FindJobResponse& found, const Job& latest, v1::Completeness& out) {
  const int64_t started_here =
      latest.started_unix_micros() + absl::ToUnixMicros(absl::Now()) - found.unix_micros();
  for (const std::string& folder : found.spool_folders()) {
    for (const StreamFiles& files : ListStreams(folder).value_or(std::vector<StreamFiles>())) {
      const std::optional<v1::Hello> hello = HelloOf(files);
      if (!hello || hello->run() != found.run()) continue;
      const v1::Launch& launch = hello->environment().launch();
      const bool known = std::ranges::count(found.jobs(), JobId(launch), &Job::id) > 0;
      if (known || launch.started_unix_micros() <= started_here) continue;
      return AddGap(
          out, v1::Completeness::KIND_UNDELIVERED_JOB,
          absl::StrCat("a later job of this run, started at ",
                       StartTimeText(launch.started_unix_micros()), ", has not reached the server"),
          "Send its spool with `probe upload`.", "the spool is " + ShellWord(folder));
    }
  }
}

void NoteEarlierFailure(const v1::FindJobResponse& found, std::span<const Job* const> earlier,
                        v1::Completeness& out) {
  const auto failed = [](const Job* job) { return job->failed_calls() + job->alerts() > 0; };
  const auto last = std::ranges::find_if(earlier, failed);
  if (last == earlier.end()) return;
  const Job& job = **last;
  const uint64_t others = std::ranges::count_if(earlier, failed) - 1;
  out.add_notes(absl::StrCat(
      "The earlier job ", ShellWord(JobName(found.run(), job.id())), ", started at ",
      StartTimeText(job.started_unix_micros()), ", had ",
      job.failed_calls() > 0 ? Counted(job.failed_calls(), "failed call")
                             : Counted(job.alerts(), "alert"),
      others > 0 ? absl::StrCat(", and ", Counted(others, "job"), " before it had findings too")
                 : "",
      "."));
}

}  // namespace

absl::StatusOr<v1::Completeness> JobFacts(const Connection& server, const std::string& run) {
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, server.Job(run));
  const std::vector<const Job*> jobs(found.jobs().pointer_begin(), found.jobs().pointer_end());
  const auto chosen = std::ranges::find(jobs, found.job(), &Job::id);
  v1::Completeness out;
  if (chosen == jobs.end()) return out;
  const uint64_t later = chosen - jobs.begin();
  out.add_notes(absl::StrCat(
      found.job() == kUnlaunchedJob && jobs.size() == 1 ? "The run" : "Job " + found.job(),
      " started at ", StartTimeText((*chosen)->started_unix_micros()), ".",
      later > 0         ? " The run has " + Counted(later, "later job") + "."
      : jobs.size() > 1 ? absl::StrCat(" It is the latest of the run's ", jobs.size(), " jobs.")
                        : ""));
  NoteEarlierFailure(found, {chosen + 1, jobs.end()}, out);
  if (run == found.run()) AddUndeliveredJob(found, **chosen, out);
  return out;
}

absl::Status AddJobFacts(const Subject& tested, const Subject& reference,
                         v1::CompareSummary& summary) {
  v1::Completeness jobs;
  for (const auto& [whose, side] :
       {std::pair("the tested run", &tested), {"the reference", &reference}}) {
    ABSL_ASSIGN_OR_RETURN(const v1::Completeness facts, JobFacts(side->connection, side->run));
    AddGapsOf(whose, facts, jobs);
  }
  AddGapsOf("", jobs, *summary.mutable_completeness());
  return absl::OkStatus();
}

}  // namespace probe
