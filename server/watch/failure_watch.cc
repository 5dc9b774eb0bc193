#include "server/watch/failure_watch.h"

#include "absl/status/status_macros.h"
#include "common/record/failure_text.h"
#include "common/record/record.h"
#include "query/engine/sharded_run.h"
#include "query/engine/summary.h"
#include "server/log.h"
#include "server/store/jobs.h"
#include "server/store/result_keys.h"

namespace probe {
namespace {

using Finding = v1::GetSummaryResponse::Finding;

constexpr absl::Duration kPoll = absl::Milliseconds(50);
constexpr absl::Duration kRetry = absl::Seconds(1);
constexpr absl::Duration kLongestWait = absl::Seconds(5);

v1::Failure FailureOf(const Finding& finding) {
  const v1::Result& first = finding.first();
  v1::Failure failure;
  failure.set_op(first.op());
  failure.set_cause(first.verdict().cause());
  failure.set_rank(first.id().rank());
  failure.set_step(first.step());
  failure.set_phase(first.phase());
  failure.set_id(
      absl::StrCat(first.id().rank(), ":", first.id().attempt(), ":", first.id().sequence()));
  failure.set_module(first.module());
  failure.set_source(first.source());
  *failure.mutable_tensors() = first.verdict().tensors();
  failure.set_blame(first.verdict().blame());
  failure.set_known_inaccuracy(first.verdict().known_inaccuracy());
  if (finding.has_last_passed_step()) failure.set_last_passed_step(finding.last_passed_step());
  return failure;
}

// Nothing if the verdicts of that kind have been revised since.
std::optional<v1::Failure> FirstOfKind(const v1::GetSummaryResponse& summary,
                                       const v1::Failure& kind) {
  for (const Finding& finding : summary.findings()) {
    if (finding.first().verdict().outcome() != v1::OUTCOME_FAIL) continue;
    if (v1::Failure failure = FailureOf(finding); IsSameKind(failure, kind)) return failure;
  }
  return std::nullopt;
}

}  // namespace

void FailureWatch::Run() {
  const Notices& notices = store_.writer.notices();
  uint64_t seen = 0;
  absl::Time again = absl::InfiniteFuture();
  while (!stop_.WaitForNotificationWithTimeout(kPoll)) {
    const uint64_t version = notices.version();
    if (std::exchange(seen, version) == version && absl::Now() < again) continue;
    again = absl::InfiniteFuture();
    const auto retry_in = [&](absl::Duration pause) {
      again = std::min(again, absl::Now() + pause);
    };
    const auto unshared = notices.Select([](const stored::Notice& n) { return !n.shared(); });
    if (!unshared.ok()) retry_in(kRetry);
    for (auto& [run, waiting] : unshared.value_or(Notices::ByRun())) {
      const absl::StatusOr<stored::Run> job = store_.reader.RunWithId(run);
      if (absl::IsNotFound(job.status())) continue;  // It has just been deleted.
      std::vector<stored::Notice> fresh, described;
      for (stored::Notice& n : waiting) (n.described() ? described : fresh).push_back(std::move(n));
      absl::Status status = job.status();
      if (job.ok() && !fresh.empty()) {
        AwaitsEarlierSteps(run, fresh) ? retry_in(kPoll) : status.Update(Describe(*job, fresh));
      }
      if (job.ok() && !described.empty()) status.Update(Share(*job, described));
      // A full disk, or a server that is away, is logged where it is met first.
      if (!status.ok()) retry_in(kRetry);
    }
  }
}

bool FailureWatch::AwaitsEarlierSteps(uint32_t run, const std::vector<stored::Notice>& notices) {
  uint64_t first_pending = UINT64_MAX;
  store_.database
      .Scan(keys::Results(run, Severity::kPending), "",
            [&](std::string_view key, auto) {
              first_pending = keys::ParseResult(key).step;
              return false;
            })
      .IgnoreError();
  const absl::Time since = waiting_since_.try_emplace(run, absl::Now()).first->second;
  const bool waits =
      absl::Now() - since < kLongestWait &&
      std::ranges::any_of(
          notices,
          [&](const stored::Notice& notice) { return first_pending < notice.failure().step(); });
  if (!waits) waiting_since_.erase(run);
  return waits;
}

absl::StatusOr<v1::GetSummaryResponse> FailureWatch::Summarise(const stored::Run& job) const {
  v1::GetSummaryRequest request;
  request.set_run(JobNameOf(job));
  request.set_find_last_passes(true);
  absl::StatusOr<v1::GetSummaryResponse> whole = GetSummary(FanOut(shards_, caller_), request);
  if (whole.ok() || shards_.size() == 1) return whole;
  // The ranks here must hear of their failures even while another server is away.
  const Shards own(shards_[shards_.own()]);
  return GetSummary(FanOut(own, caller_), request);
}

absl::Status FailureWatch::Describe(const stored::Run& job,
                                    const std::vector<stored::Notice>& notices) {
  ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary, Summarise(job));
  for (const stored::Notice& waiting : notices) {
    const std::optional<v1::Failure> failure = FirstOfKind(summary, waiting.failure());
    bool is_news = false;
    ABSL_RETURN_IF_ERROR(
        store_.writer.notices().Update(job.id(), waiting.failure(), [&](stored::Notice& notice) {
          if (notice.described() || !notice.has_failure()) return;
          if (!failure) return notice.Clear();
          *notice.mutable_failure() = *failure;
          notice.set_described(true);
          is_news = true;
        }));
    if (!is_news) continue;
    LogEvent(Level::kWarning, "finding",
             absl::StrCat("run \"", job.name(), "\": ", FailureText(*failure)),
             {{"run", job.name()},
              {"job", std::string(JobIdOf(job))},
              {"op", failure->op()},
              {"cause", Word(failure->cause())},
              {"rank", failure->rank()},
              {"step", static_cast<int64_t>(failure->step())},
              {"call", failure->id()}});
  }
  return absl::OkStatus();
}

absl::Status FailureWatch::Share(const stored::Run& job,
                                 const std::vector<stored::Notice>& notices) {
  const FanOut fan_out(shards_, caller_);
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindHolders(fan_out, JobNameOf(job)));
  auto request = run.Addressed(v1::NoteFailuresRequest());
  for (const stored::Notice& notice : notices) *request.add_failures() = notice.failure();
  for (const size_t shard : run.holders()) {
    request.set_post(shard == run.holders().front());
    ABSL_RETURN_IF_ERROR(fan_out.Ask<v1::Done>(shard, request).status());
  }
  for (const stored::Notice& notice : notices) {
    ABSL_RETURN_IF_ERROR(store_.writer.notices().Update(
        job.id(), notice.failure(), [](stored::Notice& now) { now.set_shared(now.described()); }));
  }
  return absl::OkStatus();
}

}  // namespace probe
