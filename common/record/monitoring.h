// The records of kind KIND_MONITORING, which hold the monitor's readings and are no calls.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Of one record. A step may take any number of records.
inline constexpr int kMaxReadings = 1 << 14;
inline constexpr int kMaxAlerts = 1 << 17;
inline constexpr int kMaxHistogramBins = 1024;
inline constexpr size_t kMaxAlertMessageBytes = 1024;
// Of the steps that one alert may have captured.
inline constexpr uint32_t kMaxTriggeredSteps = 100;

inline bool IsMonitoring(const v1::Call& call) { return call.kind() == v1::Call::KIND_MONITORING; }

// For a call that is of that kind, or has `monitoring`. InvalidArgument, in words that follow
// "has", unless it is both, holds nothing else, and is within the limits.
absl::Status ValidateMonitoring(const v1::Call& call);

// Visits each name that is set.
void ForEachName(v1::Monitoring& monitoring, absl::FunctionRef<void(v1::Name&)> visit);

}  // namespace probe
