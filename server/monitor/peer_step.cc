#include "server/monitor/peer_step.h"

#include "absl/status/status_macros.h"

namespace probe {
namespace {

// Beyond this many, as when a job names its tensors anew in each step, they all start afresh.
constexpr size_t kMostRules = 1 << 18;

struct Origin {
  uint32_t attempt, order, last_micro_step;
};

struct Peers {
  std::vector<PeerSample> samples;
  std::vector<Origin> origins;  // Of each sample.
  double threshold = 0;         // The greatest that any of them gives.
};
using Tensors = absl::flat_hash_map<PeerTensor, Peers>;

absl::Status Gather(const StoreReader& reader, const AttemptKey& key, uint64_t step,
                    Tensors& tensors, PeerStep& found) {
  absl::flat_hash_map<uint64_t, uint32_t> uses;
  bool own_alerts = false;
  v1::Call call;
  ABSL_RETURN_IF_ERROR(reader.database().Scan(
      keys::Monitoring(key, step), "", [&](auto, std::string_view value) -> absl::StatusOr<bool> {
        ABSL_RETURN_IF_ERROR(ParseStored(value, call));
        const v1::Monitoring& monitoring = call.monitoring();
        own_alerts = own_alerts || !monitoring.alerts().empty();
        if (monitoring.has_on_alert()) found.wishes[key] = monitoring.on_alert();
        if (!monitoring.has_peer_threshold()) return true;
        ABSL_RETURN_IF_ERROR(reader.Resolve(key, call));
        const uint32_t last_micro_step = LastMicroStep(monitoring);
        for (const v1::Reading& reading : monitoring.readings()) {
          if (!IsComparedAmongPeers(reading)) continue;
          const uint64_t series = SeriesId(monitoring, reading);
          Peers& peers = tensors[{series, monitoring.tensor_rank(), uses[series]++}];
          peers.samples.push_back(PeerSample::Of(key.rank, reading));
          peers.origins.push_back({key.attempt, reading.order(), last_micro_step});
          peers.threshold = std::max(peers.threshold, monitoring.peer_threshold());
        }
        return true;
      }));
  if (own_alerts) found.own_alerts = true, found.wishes.erase(key);
  return absl::OkStatus();
}

absl::Status AddAlerts(const StoreReader& reader, uint32_t run, uint64_t step, uint64_t id,
                       const Peers& peers, const std::vector<Departure>& departures,
                       PeerStep& found) {
  v1::Series series;
  ABSL_RETURN_IF_ERROR(reader.database().Get(keys::Series(run, id), series));
  for (const Departure& departure : departures) {
    const PeerSample& sample = peers.samples[departure.sample];
    const auto [attempt, order, last_micro_step] = peers.origins[departure.sample];
    series.set_order(order);
    // The number puts it after the rank's own alerts on the reading.
    found.departures.push_back(
        AlertOn({run, sample.rank, attempt}, step, series, last_micro_step, UINT64_MAX));
    v1::RaisedAlert& alert = found.departures.back().alert;
    alert.set_rule(kPeerRuleName);
    alert.set_statistic("norm");
    alert.set_value(sample.norm);
    alert.set_expected(departure.expected);
    alert.set_message(departure.message);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PeerStep> ComparePeers(const StoreReader& reader,
                                      std::span<const AttemptKey> attempts, uint64_t step,
                                      PeerRules& rules) {
  PeerStep found;
  if (attempts.size() < 2) return found;
  Tensors tensors;
  for (const AttemptKey& key : attempts) {
    ABSL_RETURN_IF_ERROR(Gather(reader, key, step, tensors, found));
  }
  if (rules.size() > std::max(kMostRules, 2 * tensors.size())) rules.clear();
  for (const auto& [tensor, peers] : tensors) {
    if (peers.samples.size() < 2) continue;
    const std::vector<Departure> departures = rules[tensor].Check(peers.samples, peers.threshold);
    if (departures.empty()) continue;
    ABSL_RETURN_IF_ERROR(AddAlerts(reader, attempts.front().run, step, std::get<0>(tensor), peers,
                                   departures, found));
  }
  std::ranges::sort(found.departures, {}, &KeyedAlert::key);
  return found;
}

}  // namespace probe
