// The part of the store's check that concerns the monitor's records.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/store/reader.h"

namespace probe {

// Holds the run's points, series, alerts and totals against its records. `reader` must be of a
// snapshot. It stops early once `go_on` returns false. An error is one of the database.
absl::Status CheckMonitoring(
    const StoreReader& reader, uint32_t run,
    absl::FunctionRef<void(std::string_view kind, std::string_view text)> damage,
    absl::FunctionRef<bool()> go_on);

}  // namespace probe
