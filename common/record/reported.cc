#include "common/record/reported.h"

#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"

namespace probe {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

v1::Statistics Negated(const v1::Statistics& statistics) {
  v1::Statistics negated = statistics;
  negated.set_min(-statistics.max());
  negated.set_max(-statistics.min());
  negated.set_sum(-statistics.sum());
  negated.set_positive_infinity_count(statistics.negative_infinity_count());
  negated.set_negative_infinity_count(statistics.positive_infinity_count());
  return negated;
}

void Propagate(const v1::Statistics& statistics, uint64_t count, v1::Reported& reported) {
  const uint64_t above = statistics.positive_infinity_count();
  const uint64_t below = statistics.negative_infinity_count();
  const uint64_t nans = statistics.nan_count();
  const bool some_finite = nans + above + below < count;
  // Extremes of all but the NaNs.
  const double lone = above > 0 ? kInfinity : below > 0 ? -kInfinity : kNan;
  const double max = above > 0 ? kInfinity : some_finite ? statistics.max() : lone;
  const double min = below > 0 ? -kInfinity : some_finite ? statistics.min() : lone;
  const double sum = statistics.sum() + (above > 0 ? kInfinity : 0) - (below > 0 ? kInfinity : 0);
  const double norm = above + below > 0 ? kInfinity : std::sqrt(statistics.sum_of_squares());
  reported.set_max(nans > 0 ? kNan : max);
  reported.set_min(nans > 0 ? kNan : min);
  reported.set_mean(nans > 0 ? kNan : sum / static_cast<double>(count));
  reported.set_norm(nans > 0 ? kNan : norm);
  if (nans + above + below == 0) return;
  reported.set_finite_max(some_finite ? statistics.max() : max);
  reported.set_finite_min(some_finite ? statistics.min() : min);
  reported.set_nan_count(nans);
  reported.set_infinity_count(above + below);
}

}  // namespace

v1::Reported Report(const v1::Tensor& tensor) {
  if (tensor.has_reported()) return tensor.reported();
  v1::Reported reported;
  if (tensor.has_checksum()) reported.set_checksum(absl::StrFormat("%08x", tensor.checksum()));
  const int64_t count = Layout::Of(tensor).ElementCount();
  if (tensor.has_unreadable() || !tensor.has_statistics() || count == 0) return reported;
  const DTypeInfo::Kind kind = Info(tensor.dtype()).kind;
  const bool negated = tensor.negative() && kind != DTypeInfo::Kind::kComplex;
  Propagate(negated ? Negated(tensor.statistics()) : tensor.statistics(), count, reported);
  if (kind == DTypeInfo::Kind::kBool) reported.clear_mean();
  if (kind == DTypeInfo::Kind::kBool || kind == DTypeInfo::Kind::kComplex) {
    reported.clear_norm();
  } else if (tensor.shape().empty()) {
    reported.set_norm(reported.max());
  }
  return reported;
}

}  // namespace probe
