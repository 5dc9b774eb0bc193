#include "comparator/rules/profile.h"

#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr double kSumPrecision = 2e-6;  // See Statistics.

double FiniteOrZero(double value) { return std::isfinite(value) ? value : 0; }

void ForEachLeaf(const v1::Value& value, absl::FunctionRef<void(const v1::Value&)> visit) {
  if (value.has_tensor() || value.has_real()) visit(value);
  for (const v1::Value& item : value.list().items()) ForEachLeaf(item, visit);
  for (const auto* fields : {&value.dict(), &value.named_tuple(), &value.described()}) {
    for (const v1::Argument& field : fields->items()) ForEachLeaf(field.value(), visit);
  }
}

}  // namespace

NonFinite NonFinite::Of(double value) {
  return {std::isnan(value), value == INFINITY, value == -INFINITY};
}

NonFinite NonFinite::Of(const v1::Tensor& tensor) {
  const v1::Statistics& statistics = tensor.statistics();
  NonFinite found{statistics.nan_count() > 0, statistics.positive_infinity_count() > 0,
                  statistics.negative_infinity_count() > 0};
  found |= Of(tensor.reported().max());
  return found |= Of(tensor.reported().min());
}

NonFinite& NonFinite::operator|=(const NonFinite& other) {
  return *this = {nan || other.nan, above || other.above, below || other.below};
}

std::optional<TensorProfile> TensorProfile::Of(const v1::Tensor& tensor) {
  const v1::Reported& reported = tensor.reported();
  if (!tensor.has_statistics() && !(reported.has_max() && reported.has_min())) return std::nullopt;
  TensorProfile profile{tensor.dtype(), Layout::Of(tensor).ElementCount(), NonFinite::Of(tensor)};
  if (profile.count == 0) return std::nullopt;
  const DTypeInfo& type = Info(tensor.dtype());
  if (tensor.has_statistics()) {
    const v1::Statistics& statistics = tensor.statistics();
    profile.non_finite_count = statistics.nan_count() + statistics.positive_infinity_count() +
                               statistics.negative_infinity_count();
    profile.min = statistics.min();
    profile.max = statistics.max();
    profile.sum = statistics.sum();
    profile.squares = statistics.sum_of_squares();
    profile.precision = kSumPrecision;
    profile.has_sums = true;
  } else {
    profile.non_finite_count = reported.nan_count() + reported.infinity_count();
    profile.min = FiniteOrZero(reported.has_finite_min() ? reported.finite_min() : reported.min());
    profile.max = FiniteOrZero(reported.has_finite_max() ? reported.finite_max() : reported.max());
    profile.sum = reported.mean() * static_cast<double>(profile.count);
    profile.squares = reported.norm() * reported.norm();
    // msprobe takes them in the tensor's own type, and torch's norm of many elements is rough.
    profile.precision = std::max(8 * kSumPrecision + 1e-9 * static_cast<double>(profile.count),
                                 type.floating() ? 4 * type.unit_roundoff() : 0);
    profile.has_sums = reported.has_mean() && reported.has_norm();
  }
  profile.has_sums =
      profile.has_sums && !profile.non_finite.any() && std::isfinite(profile.sum + profile.squares);
  return profile;
}

uint64_t TensorProfile::Fingerprint() const {
  return absl::HashOf(dtype, count, non_finite.nan, non_finite.above, non_finite.below,
                      non_finite_count, min, max);
}

double TensorProfile::Magnitude() const {
  const auto n = static_cast<double>(count);
  const double bound = n * std::max(std::abs(min), std::abs(max));
  // The squares of tiny numbers vanish.
  return has_sums && squares > 1e-30 ? std::min(bound, 1.01 * std::sqrt(n * squares)) : bound;
}

bool IsFromDump(const v1::Call& call) {
  return std::ranges::any_of(call.tensors(), &v1::Tensor::has_reported);
}

ValueRole ValueRoleOf(const v1::Call& call) {
  const bool named = call.kind() <= v1::Call::KIND_OPERATOR ||
                     (call.kind() == v1::Call::KIND_FUNCTION && !call.gradient());
  return named ? ValueRoleOf(call.op().name().text()) : ValueRole::kComputes;
}

void ForEachInput(const v1::Call& call, absl::FunctionRef<void(const v1::Value&, bool)> visit) {
  const ValueRole role = ValueRoleOf(call);
  for (size_t position = 0; const v1::Argument& argument : call.arguments()) {
    const bool read = ReadsArgument(role, position++, argument.name().text());
    ForEachLeaf(argument.value(), [&](const v1::Value& leaf) { visit(leaf, read); });
  }
  if (call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS) return;
  for (const v1::Argument& parameter : call.parameters()) {
    ForEachLeaf(parameter.value(), [&](const v1::Value& leaf) { visit(leaf, true); });
  }
}

void ForEachOutput(const v1::Call& call, absl::FunctionRef<void(uint32_t)> visit) {
  absl::flat_hash_set<uint32_t> seen;
  const auto once = [&](uint32_t position) {
    if (seen.insert(position).second) visit(position);
  };
  for (const v1::Value& result : call.results()) ForEachTensor(result, once);
  for (const v1::Write& write : call.writes()) once(write.after());
  if (call.kind() != v1::Call::KIND_PARAMETER_GRADIENTS) return;
  for (const v1::Argument& parameter : call.parameters()) ForEachTensor(parameter.value(), once);
}

}  // namespace probe
