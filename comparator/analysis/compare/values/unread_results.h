// Finds the results of one rank's step that no later call reads, such as what a model returns
// beside its loss. No other value would show a fault in them.
#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "comparator/analysis/compare/values/rank_values.h"

namespace probe::compare {

// Give it the step's calls in order. Not thread-safe.
class UnreadResults {
 public:
  // `result` is the call's first, and `path` is the canonical name of its module.
  void Add(const FlowNode& node, const Piece& result, const std::string& path);

  // Whether it has kept a pointer to the call that was added last.
  bool Holds(const v1::Call& call) const { return latest_ == call.sequence(); }

  // Adds them as values of the kind kResult. Two runs pair them by their module, the form of their
  // rows and their order, since the calls that make them may differ.
  void MoveTo(RankValues& rank) &&;

 private:
  absl::flat_hash_map<uint64_t, std::pair<ValueKey, Piece>> by_fingerprint_;
  std::optional<uint64_t> latest_;  // The sequence number of the last call that was kept.
  bool given_up_ = false;
  // Only the record of an API shows that a result is read through a slice of it.
  bool sees_views_ = false;
};

}  // namespace probe::compare
