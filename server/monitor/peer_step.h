// Puts the peer rule to one step of one job.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/monitor/peer_rule.h"
#include "server/monitor/watched_run.h"

namespace probe {

// A series, a tensor rank, and which of the series' readings in a step.
using PeerTensor = std::tuple<uint64_t, uint32_t, uint32_t>;
using PeerRules = absl::flat_hash_map<PeerTensor, PeerRule>;

struct PeerStep {
  std::vector<KeyedAlert> departures;
  // Some rank's own rule fired.
  bool own_alerts = false;
  // What the attempts on which none did want done about an alert.
  Wishes wishes;
};

// `attempts` are of different ranks. `rules` hold the earlier steps, and take in this one.
absl::StatusOr<PeerStep> ComparePeers(WatchedRun& run, std::span<const AttemptKey> attempts,
                                      uint64_t step, PeerRules& rules);

}  // namespace probe
