#include "comparator/graph/marks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/dtype.h"
#include "common/dump/reported.h"
#include "comparator/compare/exemptions.h"
#include "comparator/profile.h"

namespace probe::graph {
namespace {

using Row = v1::ComparedRow;

constexpr double kMostGrowth = 100;

// What one side of a call holds.
struct Extent {
  void Add(const v1::Tensor& tensor) {
    non_finite |= NonFinite::Of(tensor).any();
    if (const v1::Reported reported = Report(tensor); reported.has_norm()) {
      norm = std::max(norm, reported.norm());
    }
  }

  bool non_finite = false;
  double norm = -1;  // The greatest; negative if none is known.
};

bool IsReceiveBuffer(const compare::Leaf& input) {
  return compare::Communicates(*input.call) &&
         IsOneOf(BareName(input.call->op().name().text()), {"recv", "irecv", "recv_any_source"});
}

// It may be memory that nothing has written, and the call may leave some of it as it is.
bool IsDoubtful(const compare::Leaf& input) {
  return compare::MayBeReceiveBuffer(input) ||
         (input.position == 0 && !input.call->gradient() &&
          IsOneOf(input.call->op().name().text(),
                  {"Tensor.masked_fill_", "aten::masked_fill_.Scalar"}));
}

}  // namespace

void Marks::Raise(const Marks& other) {
  verdict = std::max(verdict, other.verdict);
  overflow = std::max(overflow, other.overflow);
  difference = std::max(difference, other.difference);
  error = std::max(error, other.error);
}

std::string_view WordOf(Verdict verdict) {
  constexpr std::array kWords = {"", "skip", "pass", "pending", "warn", "fail"};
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

Verdict VerdictOf(v1::Outcome outcome) {
  switch (outcome) {
    case v1::OUTCOME_FAIL:
      return Verdict::kFail;
    case v1::OUTCOME_WARN:
      return Verdict::kWarn;
    case v1::OUTCOME_SKIP:
      return Verdict::kSkip;
    case v1::OUTCOME_PASS:
      return Verdict::kPass;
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
  NonFiniteFlow flow{.enters = inputs.non_finite};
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
  const v1::Reported &own = row.tested().statistics(), &other = row.reference().statistics();
  if (row.tested().shape() != row.reference().shape() || row.metrics().non_finite_differ() ||
      row.tested().text() != row.reference().text()) {
    return 1;
  }
  const auto share = [](double a, double b, double scale) {
    if (a == b || (std::isnan(a) && std::isnan(b))) return 0.0;
    const double error = std::abs(a - b) / scale;
    return error < 1 ? error : 1.0;
  };
  const auto largest = [](std::initializer_list<double> values) {
    double most = 0;
    for (const double value : values)
      most = std::isfinite(value) ? std::max(most, std::abs(value)) : most;
    return most;
  };
  const double norm = largest({own.norm(), other.norm()});
  if (row.has_metrics() && norm > 0) return share(row.metrics().distance(), 0, norm);
  // Against the size of the elements, since a statistic may itself be 0 or next to it.
  const double size = largest({own.max(), own.min(), other.max(), other.min()});
  return std::max({share(own.max(), other.max(), size), share(own.min(), other.min(), size),
                   share(own.mean(), other.mean(), size), share(own.norm(), other.norm(), norm)});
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
