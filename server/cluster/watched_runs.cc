#include "server/cluster/watched_runs.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/cluster/due_steps.h"
#include "server/cluster/feed.h"

namespace probe {
namespace {

class ClusterWatchedRun final : public WatchedRun {
 public:
  ClusterWatchedRun(Peers& peers, ClusterRun run) : fan_out_(peers, nullptr), run_(std::move(run)) {
    std::map<uint64_t, absl::Time> marks;
    for (const size_t server : run_.holders()) {
      for (const v1::RunInventory::Due& step : run_.inventory(server).due()) {
        absl::Time& latest = marks[step.step()];
        if (int64_t marked = 0; absl::SimpleAtoi(step.mark(), &marked)) {
          latest = std::max(latest, run_.OwnTime(server, absl::FromUnixNanos(marked)));
        }
        own_marks_[{server, step.step()}] = step.mark();
      }
    }
    for (const auto& [step, mark] : marks) {
      if (due.size() < kListedSteps) due.push_back({step, absl::StrCat(absl::ToUnixNanos(mark))});
    }
    for (const ClusterRun::Attempt& each : run_.attempts()) {
      stored::Attempt& record = attempts.emplace_back();
      if (each.held.has_monitored()) *record.mutable_monitored() = each.held.monitored();
      v1::Attempt& attempt = *record.mutable_attempt();
      attempt.set_rank(each.held.rank());
      attempt.set_attempt(each.shown);
      attempt.set_finished(each.held.finished());
      attempt.set_connected(each.held.connected());
      attempt.mutable_environment()->set_job(each.held.job());
    }
  }

  absl::Status ForEachRecord(std::span<const AttemptKey> keys, uint64_t step,
                             Visitor visit) override {
    std::map<size_t, v1::ReadingsQuestion> questions;
    for (const AttemptKey& key : keys) {
      v1::ReadingsQuestion& question = questions[Place(key).server];
      question.set_run(run_.name());
      question.set_step(step);
      *question.add_attempts() = OwnId(key);
    }
    std::map<size_t, Feed<v1::Call>> feeds;
    for (const auto& [server, question] : questions) {
      feeds.try_emplace(server, fan_out_, server, question);
    }
    v1::Call call;
    for (const AttemptKey& key : keys) {
      while (true) {
        ABSL_ASSIGN_OR_RETURN(const bool more, feeds.at(Place(key).server).Next(call));
        if (!more || !call.has_monitoring()) break;
        visit(key, call);
      }
    }
    return absl::OkStatus();
  }

  // The step stays due until every server has its alerts.
  absl::Status RecordRankOutliers(const DueSteps::Step& step,
                                  std::span<const KeyedAlert> alerts) override {
    std::map<size_t, v1::RankOutliersQuestion> questions;
    for (const KeyedAlert& keyed : alerts) {
      const ClusterRun::Attempt& place = Place({id, keyed.alert.rank(), keyed.alert.attempt()});
      v1::RankOutliersQuestion::RankOutlier& outlier = *questions[place.server].add_outliers();
      outlier.set_key(keyed.key);
      *outlier.mutable_alert() = keyed.alert;
      outlier.mutable_alert()->set_attempt(place.held.attempt());
    }
    ABSL_RETURN_IF_ERROR(Send(std::exchange(questions, {})));
    for (const size_t server : run_.holders()) {
      const auto mark = own_marks_.find({server, step.step});
      if (mark == own_marks_.end()) continue;
      questions[server].mutable_compared()->set_step(step.step);
      questions[server].mutable_compared()->set_mark(mark->second);
    }
    return Send(std::move(questions));
  }

  absl::Status OrderCaptures(const CaptureOrders& captures) override {
    std::map<size_t, v1::RankOutliersQuestion> questions;
    for (const auto& [key, order] : captures) {
      v1::RankOutliersQuestion::CaptureOrder& capture =
          *questions[Place(key).server].add_captures();
      *capture.mutable_attempt() = OwnId(key);
      *capture.mutable_order() = order;
    }
    return Send(std::move(questions));
  }

 private:
  const ClusterRun::Attempt& Place(const AttemptKey& key) const {
    return *run_.FindAttempt(key.rank, key.attempt);
  }

  v1::CallId OwnId(const AttemptKey& key) const {
    v1::CallId own;
    own.set_rank(key.rank);
    own.set_attempt(Place(key).held.attempt());
    return own;
  }

  absl::Status Send(std::map<size_t, v1::RankOutliersQuestion> questions) {
    for (auto& [server, question] : questions) {
      question.set_run(run_.name());
      ABSL_RETURN_IF_ERROR(fan_out_.Ask<v1::Done>(server, question).status());
    }
    return absl::OkStatus();
  }

  FanOut fan_out_;
  const ClusterRun run_;
  std::map<std::pair<size_t, uint64_t>, std::string> own_marks_;  // By server and step.
};

}  // namespace

absl::StatusOr<ClusterRun> FindMonitored(FanOut& fan_out, const std::string& run) {
  v1::RunInventoryQuestion question;
  question.set_run(run);
  question.set_most_due(kListedSteps);
  question.set_monitoring(true);
  return ClusterRun::Find(fan_out, question);
}

absl::StatusOr<std::vector<DueSteps::Run>> ClusterWatchedRuns::Runs() {
  v1::DueRunsQuestion question;
  question.set_monitoring(true);
  return RunsToCompare(peers_, question);
}

absl::StatusOr<std::unique_ptr<WatchedRun>> ClusterWatchedRuns::Open(const DueSteps::Run& run) {
  FanOut fan_out(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(ClusterRun cluster_run, FindMonitored(fan_out, run.name));
  return std::make_unique<ClusterWatchedRun>(peers_, std::move(cluster_run));
}

}  // namespace probe
