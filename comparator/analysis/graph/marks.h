// What a node of the graph is coloured by. docs/graph.md gives the rules.
#pragma once

#include <cstdint>

#include "probe/v1/compare.pb.h"
#include "probe/v1/verdict.pb.h"

namespace probe::graph {

// Each of these rises towards what matters most.
// kView is a view that passed. Only its layout was checked, which says nothing of any value.
// kGap is a call that had values to check and could not be checked, such as an unknown operator.
enum class Verdict : uint8_t { kNone, kView, kSkip, kPass, kPending, kGap, kWarn, kFail };
enum class Overflow : uint8_t { kNone, kMedium, kHigh, kCritical };
enum class Difference : uint8_t {
  kNone,  // It was not compared.
  kIdentical,
  kRounding,
  kUnmatched,  // One run lacks it, and that is no finding.
  kInherited,
  kLone,  // One run lacks it, and that is a finding.
  kIntroduced,
};

struct Marks {
  // Keeps the worse of each.
  void Raise(const Marks& other);
  bool unmatched() const {
    return difference == Difference::kUnmatched || difference == Difference::kLone;
  }

  Verdict verdict = Verdict::kNone;
  Overflow overflow = Overflow::kNone;
  Difference difference = Difference::kNone;
  bool nan = false;  // A result that it computed holds a NaN.
  // The greatest relative error among the values that differ beyond rounding; at most 1.
  float error = 0;
};

// "fail", "critical", "introduced"; empty for kNone.
std::string_view WordOf(Verdict verdict);
std::string_view WordOf(Overflow overflow);
std::string_view WordOf(Difference difference);

// `gap` says that the call, if it was skipped, leaves a gap in the answer.
Verdict VerdictOf(const v1::Verdict& verdict, bool gap);

struct NonFiniteFlow {
  Overflow level = Overflow::kNone;
  bool enters = false;  // An input is not finite.
  bool gives_nan = false;
};
NonFiniteFlow FlowOf(const v1::Call& call);

// The relative error as a comparison measures it, by elements if they were compared and else by
// statistics, and at most 1. It is 0 unless both runs have the value.
double RelativeError(const v1::ComparedRow& row);

// Only `difference` and `error` are set.
Marks MarksOf(const v1::ComparedCall& call);

}  // namespace probe::graph
