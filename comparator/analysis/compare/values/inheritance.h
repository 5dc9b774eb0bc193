// Carries what is known of the compared values along the calls of the reference, so that a value
// inherits a difference only from those that it was computed from.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "comparator/analysis/compare/values/rank_values.h"

namespace probe::compare {

// What a tensor has from the compared values that it was computed from. Those are known by their
// numbers, which rise in the order of comparing. -1 is none.
struct Heritage {
  void Merge(const Heritage& other);

  double error = 0;          // The greatest relative error among them.
  double lean = 0;           // How far from 1 their slopes are at most. See JudgeLean.
  double gradient_norm = 0;  // The greatest norm among those that are gradients.
  int latest = -1;
  std::vector<int> suspects;  // The first few that differ beyond rounding. Rising.
  int rounded_buffer = -1;    // A buffer that one run keeps in a narrower type.
  // The latest call on the way that drew random numbers. These calls are numbered apart.
  int draw = -1;
  bool may_flip = false;  // An index or a mask was made on the way, from values with an error.
};

// Tensors are known by their fingerprints. One that no recorded call made, such as a slice, may
// have come from anything that the innermost running module has had. Not thread-safe.
class Inheritance {
 public:
  Heritage Of(const Piece& piece) const;
  const Heritage& OfUnknown(const RankValues& rank) const;

  // Replaces what is known of the tensor, which has been compared.
  void Set(const Piece& piece, const Heritage& heritage);
  // The same for a weight or a buffer, which every call of the module `owner` is taken to use.
  void SetOwned(const Piece& piece, const std::string& owner, const Heritage& heritage);

  void Follow(const RankValues& rank, const FlowNode& node);

  // `inputs` is what the module's inputs have between them.
  void Enter(const RankValues& rank, const ModuleSpan& span, Heritage inputs);
  void Leave(const RankValues& rank, const ModuleSpan& span);

 private:
  struct OpenModule {
    const ModuleSpan* span;
    Heritage heritage;
  };

  const Heritage& Of(const RankValues& rank, uint64_t fingerprint) const;
  void AddToOpenModules(const RankValues& rank, const Heritage& heritage);

  absl::flat_hash_map<uint64_t, Heritage> tensors_;
  absl::flat_hash_map<const RankValues*, std::vector<OpenModule>> open_;
  // By path: a module's weights and, once it has run, what it may have saved for its backward pass.
  absl::flat_hash_map<std::string, Heritage> owned_, saved_;
  Heritage everything_;
  int draws_ = 0;
};

}  // namespace probe::compare
