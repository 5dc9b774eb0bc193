#include "comparator/analysis/compare/difference.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/reported.h"
#include "comparator/rules/error_sums.h"

namespace probe::compare {
namespace {

using Basis = Difference::Basis;

constexpr double kSingle = 0x1p-24;

double Share(double part, double whole) { return part > 0 ? part / whole : 0; }

bool Same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

double FiniteOrZero(double value) { return std::isfinite(value) ? value : 0; }

// What follows from the dtypes and the shape alone.
Difference Outline(const v1::Tensor& tested, const v1::Tensor& reference) {
  Difference difference;
  difference.count = static_cast<double>(Layout::Of(tested).ElementCount());
  difference.discrete = true;
  for (const v1::Tensor* tensor : {&tested, &reference}) {
    const DTypeInfo& type = Info(tensor->dtype());
    if (!type.floating()) continue;
    difference.discrete = false;
    difference.roundoff = std::max(difference.roundoff, type.unit_roundoff());
    // Only the small types keep their subnormals everywhere.
    const double least = type.min_normal() * (type.min_exponent > -100 ? type.unit_roundoff() : 1);
    difference.underflow = std::max(difference.underflow, least * std::sqrt(difference.count));
  }
  return difference;
}

// The relative errors of a tensor's reported norm and mean. msprobe computes them in float32 and
// rounds them to the tensor's dtype, which shows in their last digits; probe sums in float64.
std::pair<double, double> Slack(const v1::Tensor& tensor, const v1::Reported& reported,
                                double count) {
  const auto fits = [&](const DTypeInfo& type) {
    return !tensor.has_statistics() &&
           RoundTo(type, FiniteOrZero(reported.norm())) == FiniteOrZero(reported.norm()) &&
           RoundTo(type, FiniteOrZero(reported.mean())) == FiniteOrZero(reported.mean());
  };
  if (count <= 1) return {0, 0};
  if (!fits(Info(v1::DTYPE_FLOAT32))) return {6 * kSingle, 16 * kSingle};
  const DTypeInfo& type = Info(tensor.dtype());
  const double rounding =
      type.floating() && type.size == 2 && fits(type) ? type.unit_roundoff() : 0;
  return {2 * rounding + (8 + std::sqrt(count) / 2) * kSingle, 2 * rounding + 32 * kSingle};
}

v1::Reported FiniteReport(const v1::Tensor& tensor) {
  v1::Reported reported = Report(tensor);
  if (!tensor.has_statistics() || !reported.has_max()) return reported;
  // A store knows more than a folder: the share of a mask that is true, and the finite sums.
  const double sign = tensor.negative() ? -1 : 1;
  const auto count = static_cast<double>(Layout::Of(tensor).ElementCount());
  reported.set_mean(sign * tensor.statistics().sum() / count);
  reported.set_norm(std::sqrt(tensor.statistics().sum_of_squares()));
  return reported;
}

// A checksum is of bytes, which other dtypes fill otherwise.
bool ChecksumsCompare(const v1::Tensor& a, const v1::Reported& of_a, const v1::Tensor& b,
                      const v1::Reported& of_b) {
  return a.dtype() == b.dtype() && !of_a.checksum().empty() && !of_b.checksum().empty();
}

// A block of a tensor's numbers. A real tensor is given imaginary parts if the other has them.
class Numbers {
 public:
  Numbers(v1::DType dtype, const void* data, int parts)
      : dtype_(dtype), data_(static_cast<const char*>(data)), parts_(parts) {}

  const Block& Read(int64_t first, int64_t count) {
    Decode(dtype_, data_ + first * Info(dtype_).size, count, block_.data());
    for (int64_t i = Info(dtype_).parts() < parts_ ? count : 0; i-- > 0;) {
      block_[2 * i] = block_[i];
      block_[2 * i + 1] = 0;
    }
    return block_;
  }

 private:
  const v1::DType dtype_;
  const char* const data_;
  const int parts_;
  alignas(64) Block block_ = {};
};

Difference Identical(const v1::Tensor& tested, const v1::Tensor& reference) {
  const Difference known = ByStatistics(tested, tested);
  Difference difference = Outline(tested, reference);
  difference.basis = Basis::kElements;
  difference.norm = known.norm;
  difference.peak = known.peak;
  difference.mean = known.mean;
  if (difference.count == 0) return difference;
  v1::ComparedRow::Metrics& metrics = difference.metrics.emplace();
  if (difference.count * Info(tested.dtype()).parts() > 1) metrics.set_cosine(1);
  metrics.set_within_thousandth(1);
  metrics.set_within_five_thousandths(1);
  return difference;
}

}  // namespace

double Difference::Overall(double scale) const {
  return non_finite_differ ? INFINITY : Share(error, std::max(norm, scale));
}

double Difference::Relative(double scale) const {
  // Few elements of a tensor of that norm would be more than four times its typical one.
  const double largest = scale > norm ? std::max(peak, 4 * scale / std::sqrt(count)) : peak;
  return std::max(Overall(scale), Share(peak_error, 2 * largest));
}

Difference ByStatistics(const v1::Tensor& tested, const v1::Tensor& reference) {
  Difference d = Outline(tested, reference);
  const v1::Reported a = FiniteReport(tested), b = FiniteReport(reference);
  if (ChecksumsCompare(tested, a, reference, b)) {
    d.basis = Basis::kChecksums;
    d.identical = a.checksum() == b.checksum();
  }
  if (!a.has_max() || !b.has_max()) return d;
  // Statistics of float64 may have been taken in float32.
  if (!d.discrete) d.roundoff = std::max(d.roundoff, kSingle);
  bool equal = true;
  const auto apart = [&](double x, double y, double& size) {
    if (!std::isfinite(x) || !std::isfinite(y)) return 0.0;
    size = std::max({size, std::abs(x), std::abs(y)});
    equal &= x == y;
    return std::abs(x - y);
  };
  const auto extremes = [&](double x, double y) {
    d.non_finite_differ |= !(std::isfinite(x) && std::isfinite(y)) && !Same(x, y);
    d.peak_error = std::max(d.peak_error, apart(x, y, d.peak));
  };
  extremes(a.max(), b.max());
  extremes(a.min(), b.min());
  if (a.has_finite_max() && b.has_finite_max()) {
    extremes(a.finite_max(), b.finite_max());
    extremes(a.finite_min(), b.finite_min());
    d.non_finite_differ |=
        a.nan_count() != b.nan_count() || a.infinity_count() != b.infinity_count();
  }
  const double norms =
      a.has_norm() && b.has_norm() ? apart(std::abs(a.norm()), std::abs(b.norm()), d.norm) : 0;
  const double means = a.has_mean() && b.has_mean() ? apart(a.mean(), b.mean(), d.mean) : 0;
  const double root = std::sqrt(d.count);
  if (d.norm == 0) d.norm = d.peak * root;  // It is not known.
  const auto [norm_a, mean_a] = Slack(tested, a, d.count);
  const auto [norm_b, mean_b] = Slack(reference, b, d.count);
  const double mean_unit = d.mean + d.norm / d.count;
  const double sure_means = std::max(0.0, means - std::max(mean_a, mean_b) * mean_unit);
  d.error = std::max({d.peak_error, norms - std::max(norm_a, norm_b) * d.norm, root * sure_means});
  d.sum_error = Share(sure_means, mean_unit);
  equal &= !d.non_finite_differ;
  if (d.basis == Basis::kNothing) {
    d.basis = Basis::kStatistics;
    d.identical = d.discrete ? d.error == 0 && !d.non_finite_differ : equal;
  } else if (d.identical && (d.peak_error > 0 || d.non_finite_differ)) {
    d.identical = false;  // A checksum of 32 bits can be wrong, and an extreme cannot.
  }
  return d;
}

Difference ByElements(const v1::Tensor& tested, const v1::Tensor& reference,
                      const void* tested_elements, const void* reference_elements) {
  Difference d = Outline(tested, reference);
  const auto count = static_cast<int64_t>(d.count);
  const bool same_type = tested.dtype() == reference.dtype();
  if (count == 0 || (same_type && std::memcmp(tested_elements, reference_elements,
                                              count * Info(tested.dtype()).size) == 0)) {
    return Identical(tested, reference);
  }
  const int parts = std::max(Info(tested.dtype()).parts(), Info(reference.dtype()).parts());
  Numbers own(tested.dtype(), tested_elements, parts);
  Numbers other(reference.dtype(), reference_elements, parts);
  PairSums sums;
  for (int64_t first = 0; first < count; first += kBlockNumbers / parts) {
    const int64_t taken = std::min(kBlockNumbers / parts, count - first);
    const Block &n = own.Read(first, taken), &b = other.Read(first, taken);
    AddPairSums(n.data(), b.data(), taken * parts, sums);
  }
  const double tested_norm = std::sqrt(sums.tested_squares);
  const double reference_norm = std::sqrt(sums.reference_squares);
  d.basis = Basis::kElements;
  d.non_finite_differ = sums.non_finite_differ;
  // Integers beyond 2^53 differ where their doubles do not.
  d.identical = sums.max_error == 0 && !d.non_finite_differ && !(d.discrete && same_type);
  d.count *= parts;
  d.norm = std::max(tested_norm, reference_norm);
  d.peak = sums.peak;
  d.mean = std::abs(sums.reference_sum) / d.count;
  d.error = std::sqrt(sums.error_squares);
  d.peak_error = sums.max_error;

  v1::ComparedRow::Metrics& metrics = d.metrics.emplace();
  const int zeros = (tested_norm <= PairSums::kEpsilon) + (reference_norm <= PairSums::kEpsilon);
  if (d.count > 1) {
    metrics.set_cosine(zeros == 2 ? 1 : zeros == 1 ? NAN : sums.dot / tested_norm / reference_norm);
  }
  metrics.set_distance(d.error);
  metrics.set_max_absolute(sums.max_error);
  metrics.set_max_relative(sums.max_relative);
  const auto within = [&](int64_t beyond) {
    return (d.count - static_cast<double>(beyond)) / d.count;
  };
  metrics.set_within_thousandth(within(sums.beyond_thousandth));
  metrics.set_within_five_thousandths(within(sums.beyond_five_thousandths));
  metrics.set_non_finite_differ(d.non_finite_differ);
  return d;
}

std::optional<Difference> BySameContent(const v1::Tensor& tested, const v1::Tensor& reference) {
  const v1::Content &a = tested.content(), &b = reference.content();
  const bool same = a.size_bytes() > 0 && a.size_bytes() == b.size_bytes() &&
                    a.data() == b.data() && a.digests() == b.digests() &&
                    tested.dtype() == reference.dtype() && tested.packed() == reference.packed() &&
                    std::ranges::equal(tested.strides(), reference.strides()) &&
                    tested.conjugate() == reference.conjugate() &&
                    tested.negative() == reference.negative();
  return same ? std::optional(Identical(tested, reference)) : std::nullopt;
}

Difference ByNumbers(double tested, double reference, bool discrete) {
  Difference d{
      .basis = Basis::kElements, .identical = Same(tested, reference), .discrete = discrete};
  d.non_finite_differ = !d.identical && !(std::isfinite(tested) && std::isfinite(reference));
  d.norm = d.peak = std::max(std::abs(FiniteOrZero(tested)), std::abs(FiniteOrZero(reference)));
  d.error = d.peak_error = std::abs(FiniteOrZero(tested - reference));
  d.roundoff = discrete ? 0 : kSingle;
  return d;
}

}  // namespace probe::compare
