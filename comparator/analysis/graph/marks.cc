#include "comparator/analysis/graph/marks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/operators/operator_facts.h"
#include "common/record/dtype.h"
#include "common/record/reported.h"
#include "comparator/analysis/compare/difference.h"
#include "comparator/analysis/compare/exemptions.h"
#include "comparator/rules/profile.h"

namespace probe::graph {
namespace {

using Row = v1::ComparedRow;

constexpr double kMostGrowth = 100;

// What one side of a call holds.
struct Extent {
  void Add(const v1::Tensor& tensor) {
    const NonFinite values = NonFinite::Of(tensor);
    non_finite |= values.any();
    nan |= values.nan;
    if (const v1::Reported reported = Report(tensor); reported.has_norm()) {
      norm = std::max(norm, reported.norm());
    }
  }

  bool non_finite = false;
  bool nan = false;
  double norm = -1;  // The greatest; negative if none is known.
};

bool IsReceiveBuffer(const compare::Leaf& input) {
  return compare::Communicates(*input.call) &&
         HasFact(input.call->op().name().text(), Fact::kOnlyReceives);
}

// It may be memory that nothing has written, and the call may leave some of it as it is.
bool IsDoubtful(const compare::Leaf& input) {
  return compare::MayBeReceiveBuffer(input) ||
         (input.position == 0 && !input.call->gradient() &&
          IsOneOf(input.call->op().name().text(),
                  {"Tensor.masked_fill_", "aten::masked_fill_.Scalar"}));
}

// As much of the tensor as its row tells.
v1::Tensor TensorOf(const Row::Side& side) {
  v1::Tensor tensor;
  tensor.set_dtype(
      DTypeNamed(absl::StripPrefix(side.dtype(), "torch.")).value_or(v1::DTYPE_FLOAT64));
  for (const std::string_view text : absl::StrSplit(side.shape(), absl::ByAnyChar("[,]"))) {
    if (int64_t size = 0; absl::SimpleAtoi(text, &size)) tensor.add_shape(size);
  }
  *tensor.mutable_reported() = side.statistics();
  return tensor;
}

}  // namespace

void Marks::Raise(const Marks& other) {
  verdict = std::max(verdict, other.verdict);
  overflow = std::max(overflow, other.overflow);
  difference = std::max(difference, other.difference);
  nan |= other.nan;
  error = std::max(error, other.error);
}

std::string_view WordOf(Verdict verdict) {
  constexpr std::array kWords = {"", "view", "skip", "pass", "pending", "gap", "warn", "fail"};
  return kWords[static_cast<size_t>(verdict)];
}

std::string_view WordOf(Overflow overflow) {
  constexpr std::array kWords = {"", "medium", "high", "critical"};
  return kWords[static_cast<size_t>(overflow)];
}

std::string_view WordOf(Difference difference) {
  constexpr std::array kWords = {"",          "identical", "rounding",  "unmatched",
                                 "inherited", "lone",      "introduced"};
  return kWords[static_cast<size_t>(difference)];
}

Verdict VerdictOf(const v1::Verdict& verdict, bool gap) {
  switch (verdict.outcome()) {
    case v1::OUTCOME_FAIL:
      return Verdict::kFail;
    case v1::OUTCOME_WARN:
      return Verdict::kWarn;
    case v1::OUTCOME_SKIP:
      return gap ? Verdict::kGap : Verdict::kSkip;
    case v1::OUTCOME_PASS:
      return verdict.view() ? Verdict::kView : Verdict::kPass;
    default:
      return Verdict::kPending;
  }
}

NonFiniteFlow FlowOf(const v1::Call& call) {
  // The leaves do not outlive this function, and change nothing.
  const compare::CallPointer borrowed(compare::CallPointer(), const_cast<v1::Call*>(&call));
  Extent inputs, outputs;
  bool explained = false;  // Something else that the call was given is not finite.
  for (const compare::Leaf& leaf : compare::LeavesOf(borrowed)) {
    if (leaf.written >= 0) outputs.Add(call.tensors(leaf.written));
    if (leaf.role == Row::ROLE_OUTPUT) {
      if (leaf.tensor >= 0 && Info(leaf.AsTensor().dtype()).floating() &&
          !compare::IsUnspecified(leaf)) {
        outputs.Add(leaf.AsTensor());
      }
    } else if (leaf.tensor < 0) {
      explained |= !std::isfinite(leaf.Number().value_or(0));
    } else if (compare::IsUnread(leaf) || IsReceiveBuffer(leaf)) {
      continue;
    } else if (IsDoubtful(leaf) || leaf.AsTensor().wrapped_number()) {
      explained |= NonFinite::Of(leaf.AsTensor()).any();
    } else {
      inputs.Add(leaf.AsTensor());
    }
  }
  NonFiniteFlow flow{.enters = inputs.non_finite, .gives_nan = outputs.nan};
  if (outputs.non_finite) {
    flow.level = inputs.non_finite || explained ? Overflow::kHigh : Overflow::kCritical;
  } else if (inputs.non_finite) {
    flow.level = Overflow::kMedium;
  } else if (inputs.norm >= 0 && outputs.norm > kMostGrowth * (inputs.norm > 0 ? inputs.norm : 1)) {
    flow.level = Overflow::kHigh;
  }
  return flow;
}

double RelativeError(const Row& row) {
  if (!row.has_tested() || !row.has_reference()) return 0;
  if (row.tested().shape() != row.reference().shape() || row.metrics().non_finite_differ() ||
      row.tested().text() != row.reference().text()) {
    return 1;
  }
  compare::Difference difference =
      compare::ByStatistics(TensorOf(row.tested()), TensorOf(row.reference()));
  if (row.has_metrics()) {
    difference.error = row.metrics().distance();
    difference.peak_error = row.metrics().max_absolute();
  }
  return std::min(difference.Relative(), 1.0);
}

Marks MarksOf(const v1::ComparedCall& call) {
  const auto& rows = call.rows();
  if (!rows.empty() && (std::ranges::none_of(rows, &Row::has_tested) ||
                        std::ranges::none_of(rows, &Row::has_reference))) {
    return {.difference = rows[0].remark().empty() ? Difference::kUnmatched : Difference::kLone};
  }
  Marks marks;
  for (const Row& row : rows) {
    constexpr std::array kDifferences = {Difference::kNone, Difference::kIdentical,
                                         Difference::kRounding, Difference::kInherited,
                                         Difference::kIntroduced};
    const auto agreement = static_cast<size_t>(row.agreement());
    if (agreement >= kDifferences.size()) continue;
    const Difference difference = kDifferences[agreement];
    const bool counts = difference == Difference::kIntroduced ||
                        (difference == Difference::kInherited && row.role() == Row::ROLE_OUTPUT);
    marks.Raise(
        {.difference = difference, .error = counts ? static_cast<float>(RelativeError(row)) : 0});
  }
  return marks;
}

}  // namespace probe::graph
