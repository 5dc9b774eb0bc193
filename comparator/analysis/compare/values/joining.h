// Finds the ways in which the pieces that several ranks and passes hold may make up one tensor.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/record/sharding.h"
#include "comparator/analysis/compare/values/rank_values.h"

namespace probe::compare {

// A whole tensor, as the sum of pieces that are each put in their place.
struct Assembly {
  struct Member {
    const Piece* piece = nullptr;
    PartIndices indices;
    double weight = 1;
    // Which of the rank's passes it comes from.
    uint32_t pass = 0;
  };

  static Assembly Of(const Piece& piece, uint32_t pass = 0);

  int64_t ElementCount() const;

  std::vector<int64_t> shape;
  std::vector<Member> members;
  // Some members overlap, so the whole's statistics do not follow from theirs.
  bool adds = false;
  // Along which the batch was split, if it was.
  std::optional<int> batch_dimension;
  // Copies that should be the same are not. See JoinOptions::odd_copies.
  bool has_odd_copy = false;
  // How unusual this way of joining is.
  int cost = 0;
};

struct JoinOptions {
  ValueKind kind = ValueKind::kOutput;
  // Of copies that should be the same, take one that differs from the first.
  bool odd_copies = false;
  // The batch may be split along this dimension only.
  std::optional<int> batch_dimension;
};

// Each of `pieces` is an Assembly::Of, and they come by rank and then by pass. Where tensors say
// how they are sharded, that is followed. Otherwise ranks with the same batch hold copies, shards
// or partial sums, and passes and ranks with different batches each hold a part of the batch.
std::vector<Assembly> WaysToJoin(std::vector<Assembly> pieces, const JoinOptions& options);

}  // namespace probe::compare
