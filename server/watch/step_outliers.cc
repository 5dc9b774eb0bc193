#include "server/watch/step_outliers.h"

#include "absl/status/status_macros.h"
#include "query/engine/feed.h"

namespace probe {
namespace {

// Beyond this many, as when a job names its tensors anew in each step, they all start afresh.
constexpr size_t kMostRules = 1 << 18;

using Attempt = StepOutliers::Attempt;

struct Origin {
  Attempt attempt;
  uint32_t order, last_micro_step;
};

struct PeerSamples {
  std::vector<RankSample> samples;
  std::vector<Origin> origins;  // Of each sample.
  v1::Series series;
  double threshold = 0;  // The greatest that any of them gives.
};
using Tensors = absl::flat_hash_map<WatchedTensor, PeerSamples>;

void AddSamples(Attempt attempt, const v1::Monitoring& monitoring,
                absl::flat_hash_map<uint64_t, uint32_t>& uses, Tensors& tensors) {
  const uint32_t last_micro_step = LastMicroStep(monitoring);
  for (const v1::Reading& reading : monitoring.readings()) {
    if (!IsComparedAcrossRanks(reading)) continue;
    const uint64_t series = SeriesId(monitoring, reading);
    PeerSamples& peers = tensors[{series, monitoring.tensor_rank(), uses[series]++}];
    if (peers.samples.empty()) peers.series = SeriesOf(monitoring, reading);
    peers.samples.push_back(RankSample::Of(attempt->held.rank(), reading));
    peers.origins.push_back({attempt, reading.order(), last_micro_step});
    peers.threshold = std::max(peers.threshold, monitoring.peer_threshold());
  }
}

// Visits the monitor's records of the step, in the order of `attempts`.
absl::Status ForEachRecord(const FanOut& fan_out, const std::string& job,
                           std::span<const Attempt> attempts, uint64_t step,
                           absl::FunctionRef<void(Attempt, const v1::Monitoring&)> visit) {
  std::map<size_t, v1::ReadReadingsRequest> requests;
  for (const Attempt attempt : attempts) {
    v1::ReadReadingsRequest& request = requests[attempt->shard];
    request.set_run(job);
    request.set_step(step);
    *request.add_attempts() = OwnId(*attempt);
  }
  // An empty call ends an attempt's records.
  auto next = attempts.begin();
  const auto take = [&](const v1::Call& call) {
    if (next == attempts.end()) return false;
    call.has_monitoring() ? visit(*next, call.monitoring()) : static_cast<void>(++next);
    return true;
  };
  // One stream needs no thread.
  if (requests.size() == 1) {
    return fan_out.Stream<v1::Call>(requests.begin()->first, requests.begin()->second, take);
  }
  std::map<size_t, Feed<v1::Call>> feeds;
  for (const auto& [shard, request] : requests) feeds.try_emplace(shard, fan_out, shard, request);
  for (v1::Call call; next != attempts.end();) {
    ABSL_ASSIGN_OR_RETURN(const bool more, feeds.at((*next)->shard).Next(call));
    take(more ? call : v1::Call::default_instance());
  }
  return absl::OkStatus();
}

absl::Status Gather(const FanOut& fan_out, const std::string& job,
                    std::span<const Attempt> attempts, uint64_t step, Tensors& tensors,
                    StepOutliers& found) {
  Attempt reading = nullptr;
  absl::flat_hash_map<uint64_t, uint32_t> uses;  // By that attempt, of each series.
  std::vector<Attempt> alerted;
  const auto visit = [&](Attempt attempt, const v1::Monitoring& monitoring) {
    if (std::exchange(reading, attempt) != attempt) uses.clear();
    if (!monitoring.alerts().empty()) alerted.push_back(attempt);
    if (monitoring.has_on_alert()) found.captures[attempt] = monitoring.on_alert();
    if (monitoring.has_peer_threshold()) AddSamples(attempt, monitoring, uses, tensors);
  };
  ABSL_RETURN_IF_ERROR(ForEachRecord(fan_out, job, attempts, step, visit));
  found.own_alerts = !alerted.empty();
  for (const Attempt attempt : alerted) found.captures.erase(attempt);
  return absl::OkStatus();
}

void AddAlerts(uint64_t step, const PeerSamples& peers, const std::vector<RankOutlier>& outliers,
               StepOutliers& found) {
  v1::Series series = peers.series;
  for (const RankOutlier& outlier : outliers) {
    const RankSample& sample = peers.samples[outlier.sample];
    const auto [attempt, order, last_micro_step] = peers.origins[outlier.sample];
    series.set_order(order);
    // The number puts it after the rank's own alerts on the reading.
    found.outliers.emplace_back(attempt, AlertOn({0, sample.rank, attempt->held.attempt()}, step,
                                                 series, last_micro_step, UINT64_MAX));
    v1::RaisedAlert& alert = found.outliers.back().second.alert;
    alert.set_rule(kRankOutlierRuleName);
    alert.set_statistic("norm");
    alert.set_value(sample.norm);
    alert.set_expected(outlier.expected);
    alert.set_message(outlier.message);
  }
}

}  // namespace

v1::CallId OwnId(const ShardedRun::Attempt& attempt) {
  v1::CallId id;
  id.set_rank(attempt.held.rank());
  id.set_attempt(attempt.held.attempt());
  return id;
}

absl::StatusOr<StepOutliers> FindRankOutliers(const FanOut& fan_out, const std::string& job,
                                              std::span<const Attempt> attempts, uint64_t step,
                                              RankOutlierRules& rules) {
  StepOutliers found;
  if (attempts.size() < 2) return found;
  Tensors tensors;
  ABSL_RETURN_IF_ERROR(Gather(fan_out, job, attempts, step, tensors, found));
  if (rules.size() > std::max(kMostRules, 2 * tensors.size())) rules.clear();
  for (const auto& [tensor, peers] : tensors) {
    if (peers.samples.size() < 2) continue;
    const std::vector<RankOutlier> outliers = rules[tensor].Check(peers.samples, peers.threshold);
    if (outliers.empty()) continue;
    AddAlerts(step, peers, outliers, found);
  }
  std::ranges::sort(found.outliers, {},
                    [](const auto& each) -> const std::string& { return each.second.key; });
  return found;
}

}  // namespace probe
