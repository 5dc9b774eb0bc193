// Pairs the values of one step of two runs by their names.
#pragma once

#include <memory>
#include <vector>

#include "comparator/analysis/compare/values/joining.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

// One step of a run, by rank.
using RunValues = std::vector<std::unique_ptr<RankValues>>;

// One way to lay the two runs' pieces of a value over each other.
struct Overlay {
  bool joined() const { return tested.members.size() > 1 || reference.members.size() > 1; }
  // The shapes differ, and only the numbers of elements are the same.
  bool reshaped() const { return tested.shape != reference.shape; }

  Assembly tested;
  Assembly reference;
};

struct ValuePair {
  // The first piece of each run, which stands for the value in findings.
  const Piece& tested() const { return *tested_pieces[0].members[0].piece; }
  const Piece& reference() const { return *reference_pieces[0].members[0].piece; }

  // The likeliest first. Empty if the pieces cannot be made to fit.
  std::vector<Overlay> Overlays(const v1::CompareOptions& options, bool odd_copies = false) const;

  ValueKey key;
  // Each is an Assembly::Of. Neither list is empty.
  std::vector<Assembly> tested_pieces;
  std::vector<Assembly> reference_pieces;
  // The runs split the value alike, and this is one piece of each.
  bool piecewise = false;
};

// Where both runs have a module's own record, the operators that could stand for it are left out.
// So are the gradients of single passes where both have the whole gradient, and the step's results
// where both have any gradient. The pairs point into the arguments.
std::vector<ValuePair> PairValues(const RunValues& tested, const RunValues& reference);

}  // namespace probe::compare
