// The statistics of the monitor's readings, as users know them.
#pragma once

#include <cmath>
#include <cstdint>

#include "probe/v1/monitor.pb.h"

namespace probe {

// NaN for `zeros` that were not counted.
inline double ValueOf(const v1::Point& point, v1::Statistic statistic) {
  switch (statistic) {
    case v1::STATISTIC_MEAN:
      return point.mean();
    case v1::STATISTIC_MIN:
      return point.min();
    case v1::STATISTIC_MAX:
      return point.max();
    case v1::STATISTIC_ZEROS:
      return point.has_zeros() ? point.zeros() : NAN;
    case v1::STATISTIC_NANS:
      return static_cast<double>(point.nans());
    default:
      return point.norm();
  }
}

inline v1::Point PointOf(uint64_t step, const v1::Reading& reading) {
  const v1::Statistics& sums = reading.statistics();
  const uint64_t above = sums.positive_infinity_count(), below = sums.negative_infinity_count();
  const auto elements = static_cast<double>(reading.elements());
  const bool has_nan = sums.nan_count() > 0, undefined = has_nan || reading.elements() == 0;
  const double infinite_sum = (above > 0 ? INFINITY : 0.0) - (below > 0 ? INFINITY : 0.0);
  v1::Point point;
  point.set_step(step);
  point.set_norm(has_nan ? NAN : above + below > 0 ? INFINITY : std::sqrt(sums.sum_of_squares()));
  point.set_mean(undefined ? NAN : sums.sum() / elements + infinite_sum);
  point.set_min(undefined                     ? NAN
                : below > 0                   ? -INFINITY
                : above == reading.elements() ? INFINITY
                                              : sums.min());
  point.set_max(undefined                     ? NAN
                : above > 0                   ? INFINITY
                : below == reading.elements() ? -INFINITY
                                              : sums.max());
  if (reading.has_near_zero_count() && reading.elements() > 0) {
    point.set_zeros(static_cast<double>(reading.near_zero_count()) / elements);
  }
  point.set_nans(sums.nan_count());
  point.set_infinities(above + below);
  return point;
}

}  // namespace probe
