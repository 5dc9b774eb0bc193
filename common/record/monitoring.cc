#include "common/record/monitoring.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "common/record/layout.h"
#include "common/record/limits.h"

namespace probe {
namespace {

absl::Status AtMost(uint64_t found, std::string_view what, uint64_t limit) {
  return found > limit ? OverLimit(found, what, limit) : absl::OkStatus();
}

absl::Status Validate(const v1::Reading& reading) {
  if (reading.stream() == v1::Reading::STREAM_UNSPECIFIED ||
      !v1::Reading::Stream_IsValid(reading.stream())) {
    return absl::InvalidArgumentError("a reading of no stream that this server knows");
  }
  if (!reading.has_name()) return absl::InvalidArgumentError("a reading with no name");
  ABSL_RETURN_IF_ERROR(AtMost(reading.shape_size(), "dimensions", kMaxDimensions));
  return AtMost(reading.histogram_size(), "bins in a histogram", kMaxHistogramBins);
}

absl::Status Validate(const v1::Alert& alert, uint32_t readings) {
  if (alert.reading() >= readings) return absl::InvalidArgumentError("an alert on no reading");
  if (!alert.has_rule()) return absl::InvalidArgumentError("an alert of no rule");
  return AtMost(alert.message().size(), "bytes in an alert's message", kMaxAlertMessageBytes);
}

// A trainer may ask for evidence. Turning capture on or off takes an operator.
absl::Status Validate(const v1::Control& order) {
  if (order.serial() != 0 || order.mode() != v1::Control::MODE_UNSPECIFIED || order.budget() != 0 ||
      !order.ranks().empty()) {
    return absl::InvalidArgumentError("an order for alerts that is more than a capture");
  }
  return AtMost(order.full_steps(), "steps to capture after an alert", kMaxTriggeredSteps);
}

}  // namespace

absl::Status ValidateMonitoring(const v1::Call& call) {
  if (!IsMonitoring(call)) return absl::InvalidArgumentError("readings, and is of another kind");
  if (!call.tensors().empty() || call.frame() != 0) {
    return absl::InvalidArgumentError("tensors or a stack beside its readings");
  }
  const v1::Monitoring& monitoring = call.monitoring();
  ABSL_RETURN_IF_ERROR(AtMost(monitoring.readings_size(), "readings", kMaxReadings));
  ABSL_RETURN_IF_ERROR(AtMost(monitoring.alerts_size(), "alerts", kMaxAlerts));
  for (const v1::Reading& reading : monitoring.readings()) ABSL_RETURN_IF_ERROR(Validate(reading));
  for (const v1::Alert& alert : monitoring.alerts()) {
    ABSL_RETURN_IF_ERROR(Validate(alert, monitoring.readings_size()));
  }
  if (const double threshold = monitoring.peer_threshold();
      monitoring.has_peer_threshold() && !(threshold > 1 && std::isfinite(threshold))) {
    return absl::InvalidArgumentError("a threshold for its peers that is not above 1");
  }
  return Validate(monitoring.on_alert());
}

void ForEachName(v1::Monitoring& monitoring, absl::FunctionRef<void(v1::Name&)> visit) {
  for (v1::Reading& reading : *monitoring.mutable_readings()) {
    if (reading.has_name()) visit(*reading.mutable_name());
    if (reading.has_kind()) visit(*reading.mutable_kind());
  }
  for (v1::Alert& alert : *monitoring.mutable_alerts()) {
    if (alert.has_rule()) visit(*alert.mutable_rule());
    if (alert.has_statistic()) visit(*alert.mutable_statistic());
  }
}

}  // namespace probe
