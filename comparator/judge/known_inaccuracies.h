// Recognises the inaccuracies of torch's CPU kernels that docs/accuracy.md lists.
#pragma once

#include <optional>
#include <string>

#include "comparator/judge/evidence.h"

namespace probe {

struct KnownInaccuracy {
  Diagnosis diagnosis;
  std::string description;  // For Verdict.known_inaccuracy.
};

// `output` is beyond its allowance, and so is the bench's. The operator and the dtype are never
// enough for a match, since a real fault may lie in the same kernel: the errors must also be those
// that the inaccuracy makes. Runs no reference, and never throws.
std::optional<KnownInaccuracy> FindKnownInaccuracy(Examination& examination,
                                                   const Examined& output);

}  // namespace probe
