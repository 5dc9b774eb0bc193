// Small helpers for v1::Verdict.
#pragma once

#include <string_view>

#include "common/base/text.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

inline v1::Verdict Skipped(v1::Skip skip, std::string_view reason) {
  v1::Verdict verdict;
  verdict.set_outcome(v1::OUTCOME_SKIP);
  verdict.set_skip(skip);
  verdict.set_reason(ValidUtf8(reason));
  return verdict;
}

// Outcomes are numbered from the worst, and unspecified is none.
inline v1::Outcome Worse(v1::Outcome a, v1::Outcome b) {
  if (a == v1::OUTCOME_UNSPECIFIED || b == v1::OUTCOME_UNSPECIFIED) return std::max(a, b);
  return std::min(a, b);
}

inline bool IsWorse(v1::Outcome a, v1::Outcome b) { return Worse(a, b) != b; }

inline bool IsFinding(v1::Outcome outcome) {
  return outcome == v1::OUTCOME_FAIL || outcome == v1::OUTCOME_WARN;
}

}  // namespace probe
