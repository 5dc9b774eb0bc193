#include "server/cluster/due_steps.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "server/cluster/cluster_source.h"

namespace probe {
namespace {

constexpr int kRevisionsInMessage = 2000;

absl::StatusOr<ClusterRun> FindDue(FanOut& fan_out, const std::string& run, uint64_t first,
                                   uint32_t most) {
  v1::RunInventoryQuestion question;
  question.set_run(run);
  question.set_first_due(first);
  question.set_most_due(most);
  return ClusterRun::Find(fan_out, question);
}

// Null if the step is not due on that server.
const v1::RunInventory::Due* DueOn(const ClusterRun& run, size_t server, uint64_t step) {
  const auto& due = run.inventory(server).due();
  return !due.empty() && due[0].step() == step ? &due[0] : nullptr;
}

// Carries the verdicts of one step to the servers of their calls.
class Revisions {
 public:
  Revisions(FanOut& fan_out, const ClusterRun& run) : fan_out_(fan_out), run_(run) {}

  absl::Status Add(const SourceAttempt& attempt, const v1::Call& call, v1::Verdict verdict) {
    const ClusterRun::Attempt& place = *run_.FindAttempt(attempt.rank, attempt.attempt);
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
      const v1::RunInventory::Due* due = DueOn(run_, server, step);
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
    return fan_out_.Ask<v1::Done>(server, question).status();
  }

  FanOut& fan_out_;
  const ClusterRun& run_;
  std::map<size_t, v1::RevisionQuestion> unsent_;
};

// All the jobs of a run are compared by one server.
size_t ComparerOf(std::string_view job, size_t servers) {
  const Digest digest = DigestOf(job.substr(0, job.rfind('@')));
  return (static_cast<uint8_t>(digest[0]) * 256U + static_cast<uint8_t>(digest[1])) % servers;
}

}  // namespace

absl::Status AskToCompare(FanOut& fan_out, const std::string& run, bool monitoring) {
  ABSL_ASSIGN_OR_RETURN(const ClusterRun job, ClusterRun::Find(fan_out, run));
  v1::CompareRanksQuestion question;
  question.set_run(job.name());
  question.set_monitoring(monitoring);
  return fan_out.Ask<v1::Done>(ComparerOf(job.name(), fan_out.peers().size()), question).status();
}

absl::StatusOr<DueSteps::Run> FindRunToCompare(Peers& peers, const std::string& name) {
  FanOut fan_out(peers, nullptr);
  ABSL_ASSIGN_OR_RETURN(const ClusterRun cluster_run, ClusterRun::Find(fan_out, name));
  DueSteps::Run run{UINT64_MAX, name};
  for (const size_t server : cluster_run.holders()) {
    run.id = std::min<uint64_t>(run.id, cluster_run.inventory(server).created_unix_seconds());
  }
  return run;
}

absl::StatusOr<std::vector<DueSteps::Run>> RunsToCompare(Peers& peers,
                                                         const v1::DueRunsQuestion& question) {
  FanOut fan_out(peers, nullptr);
  std::set<std::string> names;
  for (const size_t server : fan_out.everyone()) {
    ABSL_ASSIGN_OR_RETURN(const auto answer, fan_out.Ask<v1::DueRunsAnswer>(server, question));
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

absl::StatusOr<std::vector<DueSteps::Step>> ClusterDueSteps::List(const Run& run) {
  FanOut fan_out(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(const ClusterRun cluster_run, FindDue(fan_out, run.name, 0, kListedSteps));
  std::map<uint64_t, std::string> marks;
  for (const size_t server : cluster_run.holders()) {
    for (const v1::RunInventory::Due& due : cluster_run.inventory(server).due()) {
      absl::StrAppend(&marks[due.step()], due.mark(), " ");
    }
  }
  std::vector<Step> steps;
  for (auto& [step, mark] : marks) {
    if (steps.size() < kListedSteps) steps.push_back({step, std::move(mark)});
  }
  return steps;
}

absl::StatusOr<bool> ClusterDueSteps::IsOn(const Run& run, uint64_t step) {
  FanOut fan_out(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(const ClusterRun cluster_run, ClusterRun::Find(fan_out, run.name));
  return std::ranges::any_of(cluster_run.attempts(), [&](const ClusterRun::Attempt& attempt) {
    return attempt.held.connected() && attempt.held.last_step() <= step;
  });
}

absl::StatusOr<bool> ClusterDueSteps::Compare(const Run& run, uint64_t step, RankCheck& check,
                                              const absl::Notification& stop) {
  FanOut fan_out(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(const ClusterRun cluster_run, FindDue(fan_out, run.name, step, 1));
  if (std::ranges::none_of(cluster_run.holders(), [&](size_t server) {
        return DueOn(cluster_run, server, step) != nullptr;
      })) {
    return true;
  }
  ABSL_ASSIGN_OR_RETURN(const auto source, OpenClusterStep(fan_out, cluster_run, step));
  if (source == nullptr) return false;
  Revisions revisions(fan_out, cluster_run);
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
