// Looks at the calls that made a value which differs, to say why it does.
#pragma once

#include <string>

#include "comparator/analysis/compare/records.h"
#include "comparator/analysis/compare/values/rank_values.h"

namespace probe::compare {

// The calls of one rank that a module made itself, or that ran between two values.
struct CallWindow {
  RunSource& source;
  const RankValues& rank;
  uint64_t begin = 0;
  uint64_t end = 0;
  bool backward = false;
  // If set, only the calls of this module count, and not those of its children.
  const v1::Label* module = nullptr;
};

// `finding` describes the value. If one call explains it, that call and its cause take the value's
// place there. Otherwise the calls and the numbers that only one run has are added to the reason.
// Tensors agree up to the relative error `allowed`.
absl::Status Explain(const CallWindow& tested, const CallWindow& reference, const Scope& scope,
                     double allowed, int64_t most_bytes, v1::Divergence& finding);

}  // namespace probe::compare
