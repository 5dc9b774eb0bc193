// Searches a run's readings for NaN and infinities, which raise no alert unless a rule looks.
#pragma once

#include <optional>
#include <string>

#include "cli/runs/monitor_client.h"

namespace probe {

struct NonFiniteReading {
  // "step 3, rank 0: reduced gradient of 2.weight holds NaN".
  std::string Text() const;

  v1::Series series;
  uint32_t rank = 0;
  uint32_t attempt = 0;
  v1::Point point;
};

// The earliest that meets `filter`, in the order of alerts. What healthy runs have is passed over:
// infinities in activations and in communication, as masks have, and what a buffer held before a
// collective filled it. The server reads every chosen reading for this.
absl::StatusOr<std::optional<NonFiniteReading>> EarliestNonFinite(const MonitorClient& monitor,
                                                                  const std::string& run,
                                                                  const v1::MonitorFilter& filter);

}  // namespace probe
