#include "server/watch/step_outliers.h"

#include "absl/status/status_macros.h"

namespace probe {
namespace {

// Beyond this many, as when a job names its tensors anew in each step, they all start afresh.
constexpr size_t kMostRules = 1 << 18;

struct Origin {
  uint32_t attempt, order, last_micro_step;
};

struct PeerSamples {
  std::vector<RankSample> samples;
  std::vector<Origin> origins;  // Of each sample.
  v1::Series series;
  double threshold = 0;  // The greatest that any of them gives.
};
using Tensors = absl::flat_hash_map<WatchedTensor, PeerSamples>;

void AddSamples(const AttemptKey& key, const v1::Monitoring& monitoring,
                absl::flat_hash_map<uint64_t, uint32_t>& uses, Tensors& tensors) {
  const uint32_t last_micro_step = LastMicroStep(monitoring);
  for (const v1::Reading& reading : monitoring.readings()) {
    if (!IsComparedAcrossRanks(reading)) continue;
    const uint64_t series = SeriesId(monitoring, reading);
    PeerSamples& peers = tensors[{series, monitoring.tensor_rank(), uses[series]++}];
    if (peers.samples.empty()) peers.series = SeriesOf(monitoring, reading);
    peers.samples.push_back(RankSample::Of(key.rank, reading));
    peers.origins.push_back({key.attempt, reading.order(), last_micro_step});
    peers.threshold = std::max(peers.threshold, monitoring.peer_threshold());
  }
}

absl::Status Gather(WatchedRun& run, std::span<const AttemptKey> attempts, uint64_t step,
                    Tensors& tensors, StepOutliers& found) {
  std::optional<AttemptKey> reading;
  absl::flat_hash_map<uint64_t, uint32_t> uses;  // By that attempt, of each series.
  std::vector<AttemptKey> alerted;
  ABSL_RETURN_IF_ERROR(
      run.ForEachRecord(attempts, step, [&](const AttemptKey& key, const v1::Call& call) {
        if (std::exchange(reading, key) != key) uses.clear();
        const v1::Monitoring& monitoring = call.monitoring();
        if (!monitoring.alerts().empty()) alerted.push_back(key);
        if (monitoring.has_on_alert()) found.captures[key] = monitoring.on_alert();
        if (monitoring.has_peer_threshold()) AddSamples(key, monitoring, uses, tensors);
      }));
  found.own_alerts = !alerted.empty();
  for (const AttemptKey& key : alerted) found.captures.erase(key);
  return absl::OkStatus();
}

void AddAlerts(uint32_t run, uint64_t step, const PeerSamples& peers,
               const std::vector<RankOutlier>& outliers, StepOutliers& found) {
  v1::Series series = peers.series;
  for (const RankOutlier& outlier : outliers) {
    const RankSample& sample = peers.samples[outlier.sample];
    const auto [attempt, order, last_micro_step] = peers.origins[outlier.sample];
    series.set_order(order);
    // The number puts it after the rank's own alerts on the reading.
    found.outliers.push_back(
        AlertOn({run, sample.rank, attempt}, step, series, last_micro_step, UINT64_MAX));
    v1::RaisedAlert& alert = found.outliers.back().alert;
    alert.set_rule(kRankOutlierRuleName);
    alert.set_statistic("norm");
    alert.set_value(sample.norm);
    alert.set_expected(outlier.expected);
    alert.set_message(outlier.message);
  }
}

}  // namespace

absl::StatusOr<StepOutliers> FindRankOutliers(WatchedRun& run, std::span<const AttemptKey> attempts,
                                              uint64_t step, RankOutlierRules& rules) {
  StepOutliers found;
  if (attempts.size() < 2) return found;
  Tensors tensors;
  ABSL_RETURN_IF_ERROR(Gather(run, attempts, step, tensors, found));
  if (rules.size() > std::max(kMostRules, 2 * tensors.size())) rules.clear();
  for (const auto& [tensor, peers] : tensors) {
    if (peers.samples.size() < 2) continue;
    const std::vector<RankOutlier> outliers = rules[tensor].Check(peers.samples, peers.threshold);
    if (outliers.empty()) continue;
    AddAlerts(run.id, step, peers, outliers, found);
  }
  std::ranges::sort(found.outliers, {}, &KeyedAlert::key);
  return found;
}

}  // namespace probe
