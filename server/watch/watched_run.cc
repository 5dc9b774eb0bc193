#include "server/watch/watched_run.h"

#include <set>

#include "absl/status/status_macros.h"

namespace probe {
namespace {

class StoreWatchedRun final : public WatchedRun {
 public:
  StoreWatchedRun(const StoreReader& reader, StoreWriter& writer, const Presence& presence)
      : reader_(reader), writer_(writer), presence_(presence) {}

  absl::Status ForEachRecord(std::span<const AttemptKey> keys, uint64_t step,
                             Visitor visit) override {
    v1::Call call;
    for (const AttemptKey& key : keys) {
      ABSL_RETURN_IF_ERROR(
          reader_.database().Scan(keys::Monitoring(key, step), "",
                                  [&](auto, std::string_view value) -> absl::StatusOr<bool> {
                                    ABSL_RETURN_IF_ERROR(ParseStored(value, call));
                                    if (call.monitoring().has_peer_threshold())
                                      ABSL_RETURN_IF_ERROR(reader_.Resolve(key, call));
                                    visit(key, call);
                                    return true;
                                  }));
    }
    return absl::OkStatus();
  }

  absl::Status RecordRankOutliers(const DueSteps::Step& step,
                                  std::span<const KeyedAlert> alerts) override {
    return writer_.RecordRankOutliers(id, step.step, step.mark, alerts);
  }

  absl::Status OrderCaptures(const CaptureOrders& captures) override {
    // The ranks of a job mostly want the same, and one order then does for all.
    std::map<std::string, std::set<AttemptKey>> by_order;
    for (const auto& [key, order] : captures) {
      ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, reader_.Attempt(key));
      if (record.order().mode() != v1::Control::MODE_OFF)
        by_order[order.SerializeAsString()].insert(key);
    }
    for (const auto& [_, keys] : by_order) {
      const auto wants = [&](const AttemptKey& key) {
        return keys.contains(key) && presence_.Has(key);
      };
      ABSL_RETURN_IF_ERROR(writer_.GiveOrder(id, captures.at(*keys.begin()), wants).status());
    }
    return absl::OkStatus();
  }

 private:
  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
};

}  // namespace

absl::StatusOr<std::vector<DueSteps::Run>> StoreWatchedRuns::Runs() {
  return RunsWithMarks(reader_.database(), keys::Table::kPeersDue);
}

std::unique_ptr<WatchedRun> StoreWatchedRuns::Unread(uint32_t run) {
  auto watched = std::make_unique<StoreWatchedRun>(reader_, writer_, presence_);
  watched->id = run;
  return watched;
}

absl::StatusOr<std::unique_ptr<WatchedRun>> StoreWatchedRuns::Open(const DueSteps::Run& run) {
  std::unique_ptr<WatchedRun> watched = Unread(run.id);
  if (writer_.deleted().Has(watched->id)) return watched;
  ABSL_ASSIGN_OR_RETURN(watched->due,
                        MarkedSteps(reader_.database(), keys::Table::kPeersDue, watched->id));
  if (watched->due.empty()) return watched;
  ABSL_ASSIGN_OR_RETURN(watched->attempts, reader_.Attempts(watched->id));
  for (stored::Attempt& record : watched->attempts) {
    v1::Attempt& attempt = *record.mutable_attempt();
    attempt.set_connected(!attempt.finished() &&
                          presence_.Has({watched->id, attempt.rank(), attempt.attempt()}));
  }
  return watched;
}

}  // namespace probe
