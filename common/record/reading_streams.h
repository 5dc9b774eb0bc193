// What follows from the stream that a reading of the monitor's belongs to.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "probe/v1/monitor.pb.h"

namespace probe {

// Where in a step a tensor comes about. The first two repeat for each micro step. Stores keep
// these numbers in the keys of alerts.
enum class StepPart : uint8_t { kForward, kBackward, kAnywhere, kReduced, kBeforeUpdate, kUpdate };

inline StepPart PartOf(v1::Reading::Stream stream) {
  using Reading = v1::Reading;
  switch (stream) {
    case Reading::STREAM_ACTIVATION:
      return StepPart::kForward;
    case Reading::STREAM_ACTIVATION_GRADIENT:
    case Reading::STREAM_UNREDUCED_GRADIENT:
      return StepPart::kBackward;
    case Reading::STREAM_REDUCED_GRADIENT:
      return StepPart::kReduced;
    case Reading::STREAM_EXP_AVG:
    case Reading::STREAM_EXP_AVG_SQ:
    case Reading::STREAM_WEIGHT_BEFORE:
    case Reading::STREAM_MOMENTUM_DIRECTION:
      return StepPart::kBeforeUpdate;
    case Reading::STREAM_ADAM_UPDATE:
    case Reading::STREAM_ADAM_RATIO:
    case Reading::STREAM_WEIGHT_AFTER:
      return StepPart::kUpdate;
    default:  // Communication, and what the job passed to adhoc_check().
      return StepPart::kAnywhere;
  }
}

inline bool MayHoldMask(v1::Reading::Stream stream) {
  return stream == v1::Reading::STREAM_ACTIVATION || stream == v1::Reading::STREAM_COMMUNICATION;
}

// Whether it has a NaN or an infinity that neither a mask nor an unfilled buffer explains.
inline bool IsNonFinite(v1::Reading::Stream stream, std::string_view kind, const v1::Point& point) {
  if (stream == v1::Reading::STREAM_COMMUNICATION && kind.starts_with("pre_")) return false;
  return MayHoldMask(stream) ? point.nans() > 0 : !std::isfinite(point.norm());
}

}  // namespace probe
