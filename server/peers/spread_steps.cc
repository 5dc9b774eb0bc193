#include "server/peers/spread_steps.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "server/peers/spread_source.h"

namespace probe {
namespace {

constexpr int kRevisionsInMessage = 2000;

absl::StatusOr<SpreadRun> FindDue(Inquiry& inquiry, const std::string& run, uint64_t first,
                                  uint32_t most) {
  v1::HoldingQuestion question;
  question.set_run(run);
  question.set_first_due(first);
  question.set_most_due(most);
  return SpreadRun::Find(inquiry, question);
}

// Null if the step is not due on that server.
const v1::Holding::Due* DueOn(const SpreadRun& run, size_t server, uint64_t step) {
  const auto& due = run.holding(server).due();
  return !due.empty() && due[0].step() == step ? &due[0] : nullptr;
}

// Carries the verdicts of one step to the servers of their calls.
class Revisions {
 public:
  Revisions(Inquiry& inquiry, const SpreadRun& run) : inquiry_(inquiry), run_(run) {}

  absl::Status Add(const SourceAttempt& attempt, const v1::Call& call, v1::Verdict verdict) {
    const SpreadRun::Attempt& place = *run_.FindAttempt(attempt.rank, attempt.attempt);
    v1::RevisionQuestion& question = unsent_[place.server];
    v1::RevisionQuestion::Revision& revision = *question.add_revisions();
    revision.mutable_id()->set_rank(attempt.rank);
    revision.mutable_id()->set_attempt(place.held.attempt());
    revision.mutable_id()->set_sequence(call.sequence());
    *revision.mutable_verdict() = std::move(verdict);
    return question.revisions_size() < kRevisionsInMessage ? absl::OkStatus() : Send(place.server);
  }

  // The step stays due until every server has its verdicts.
  absl::Status Finish(uint64_t step, bool replicas_compared) {
    for (const size_t server : run_.holders()) {
      if (!unsent_[server].revisions().empty()) ABSL_RETURN_IF_ERROR(Send(server));
    }
    for (const size_t server : run_.holders()) {
      const v1::Holding::Due* due = DueOn(run_, server, step);
      if (due == nullptr) continue;
      *unsent_[server].mutable_compared() = *due;
      unsent_[server].set_replicas_compared(replicas_compared);
      ABSL_RETURN_IF_ERROR(Send(server));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Send(size_t server) {
    v1::RevisionQuestion question = std::exchange(unsent_[server], {});
    question.set_run(run_.name());
    return inquiry_.Ask<v1::Done>(server, question).status();
  }

  Inquiry& inquiry_;
  const SpreadRun& run_;
  std::map<size_t, v1::RevisionQuestion> unsent_;
};

// All the jobs of a run are compared by one server.
size_t ComparerOf(std::string_view job, size_t servers) {
  const Digest digest = DigestOf(job.substr(0, job.rfind('@')));
  return (static_cast<uint8_t>(digest[0]) * 256U + static_cast<uint8_t>(digest[1])) % servers;
}

}  // namespace

absl::Status AskToCompare(Inquiry& inquiry, const std::string& run, bool monitoring) {
  ABSL_ASSIGN_OR_RETURN(const SpreadRun job, SpreadRun::Find(inquiry, run));
  v1::CompareRanksQuestion question;
  question.set_run(job.name());
  question.set_monitoring(monitoring);
  return inquiry.Ask<v1::Done>(ComparerOf(job.name(), inquiry.peers().size()), question).status();
}

absl::StatusOr<DueSteps::Run> FindRunToCompare(Peers& peers, const std::string& name) {
  Inquiry inquiry(peers, nullptr);
  ABSL_ASSIGN_OR_RETURN(const SpreadRun spread, SpreadRun::Find(inquiry, name));
  DueSteps::Run run{UINT64_MAX, name};
  for (const size_t server : spread.holders()) {
    run.id = std::min<uint64_t>(run.id, spread.holding(server).created_unix_seconds());
  }
  return run;
}

absl::StatusOr<std::vector<DueSteps::Run>> RunsToCompare(Peers& peers,
                                                         const v1::DueRunsQuestion& question) {
  Inquiry inquiry(peers, nullptr);
  std::set<std::string> names;
  for (const size_t server : inquiry.everyone()) {
    ABSL_ASSIGN_OR_RETURN(const auto answer, inquiry.Ask<v1::DueRunsAnswer>(server, question));
    names.insert(answer.runs().begin(), answer.runs().end());
  }
  std::vector<DueSteps::Run> runs;
  for (const std::string& name : names) {
    if (ComparerOf(name, peers.size()) != peers.ordinal()) continue;
    absl::StatusOr<DueSteps::Run> run = FindRunToCompare(peers, name);
    if (absl::IsNotFound(run.status())) continue;
    ABSL_ASSIGN_OR_RETURN(runs.emplace_back(), std::move(run));
  }
  return runs;
}

absl::StatusOr<std::vector<DueSteps::Step>> SpreadDueSteps::List(const Run& run) {
  Inquiry inquiry(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(const SpreadRun spread, FindDue(inquiry, run.name, 0, kListedSteps));
  std::map<uint64_t, std::string> marks;
  for (const size_t server : spread.holders()) {
    for (const v1::Holding::Due& due : spread.holding(server).due()) {
      absl::StrAppend(&marks[due.step()], due.mark(), " ");
    }
  }
  std::vector<Step> steps;
  for (auto& [step, mark] : marks) {
    if (steps.size() < kListedSteps) steps.push_back({step, std::move(mark)});
  }
  return steps;
}

absl::StatusOr<bool> SpreadDueSteps::IsOn(const Run& run, uint64_t step) {
  Inquiry inquiry(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(const SpreadRun spread, SpreadRun::Find(inquiry, run.name));
  return std::ranges::any_of(spread.attempts(), [&](const SpreadRun::Attempt& attempt) {
    return attempt.held.connected() && attempt.held.last_step() <= step;
  });
}

absl::StatusOr<bool> SpreadDueSteps::Compare(const Run& run, uint64_t step, RankCheck& check,
                                             const absl::Notification& stop) {
  Inquiry inquiry(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(const SpreadRun spread, FindDue(inquiry, run.name, step, 1));
  if (std::ranges::none_of(spread.holders(),
                           [&](size_t server) { return DueOn(spread, server, step) != nullptr; })) {
    return true;
  }
  ABSL_ASSIGN_OR_RETURN(const auto source, OpenSpreadStep(inquiry, spread, step));
  if (source == nullptr) return false;
  Revisions revisions(inquiry, spread);
  ABSL_RETURN_IF_ERROR(check.CheckStep(
      *source, step,
      [&](const SourceAttempt& attempt, CallCursor&, const v1::Call& call, v1::Verdict verdict) {
        if (stop.HasBeenNotified()) return absl::CancelledError();
        return revisions.Add(attempt, call, std::move(verdict));
      }));
  ABSL_RETURN_IF_ERROR(revisions.Finish(step, check.compared_weights() > 0));
  return true;
}

}  // namespace probe
