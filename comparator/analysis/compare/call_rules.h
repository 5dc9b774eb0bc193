// Decides what one difference between two paired calls means. The tracer gathers the facts, and
// each rule here is a function of those alone.
#pragma once

#include "comparator/analysis/compare/origins.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

struct RowRuling {
  enum class Kind : char {
    kRounding,
    kInherited,   // Something earlier explains it.
    kIntroduced,  // It begins here, for the reason that `cause` gives.
    kUnwritten,   // It is memory that nothing has written.
    kDeferred,    // It may be such memory, so the call that reads it will tell.
  };

  bool operator==(const RowRuling&) const = default;

  Kind kind = Kind::kRounding;
  v1::Divergence::Cause cause = v1::Divergence::CAUSE_UNSPECIFIED;
};

// What is known of the call before the row at hand.
struct CallState {
  bool after_divergence = false;  // The values of some earlier call have differed beyond rounding.
  bool already_blamed = false;    // It is part of an API that has a finding.
  bool diverged = false;          // One of its inputs or arguments differs beyond rounding.
};

// An argument that is no tensor, and differs.
struct ArgumentFacts {
  CallState call;
  // Both are numbers, and not both are short reals, such as people type.
  bool computed = false;
  bool real = false;
  double error = 0;  // Relative.
  // What rounding may have done to a real number that the job took from a tensor.
  double slack = 0;
  bool discrete_noise = false;  // Rounding has changed an index or a mask.
  bool exact = false;
};

RowRuling RuleOnArgument(const ArgumentFacts& facts);

// A tensor that the call reads, and that differs.
struct InputFacts {
  CallState call;
  Origins::Origin origin = Origins::Origin::kUnknown;
  bool within_rounding = false;  // As a tensor that no recorded call made.
  bool non_finite_differ = false;
  bool weight = false;
  bool initial_weight = false;  // No optimizer can have changed it yet.
  bool made_by_lone_call = false;
  bool may_be_receive_buffer = false;
  bool may_be_unfilled = false;
};

RowRuling RuleOnInput(const InputFacts& facts);

// A result that differs.
struct OutputFacts {
  CallState call;
  bool within_rounding = false;  // On the errors that the call's inputs have.
  bool inputs_identical = false;
  bool changes_values = false;  // A tensor among its inputs or earlier results differs.
  bool inputs_recorded = false;
  // Its rows show all that it works on. Those of a module, a collective or a backward record do
  // not.
  bool self_contained = false;
  bool vague_inputs = false;  // Some are indices or masks, known only by their statistics.
  bool made_by_lone_call = false;
  bool communicates = false;
  bool draws = false;
  bool parameter_gradient = false;
  bool takes_dtensor = false;
};

RowRuling RuleOnOutput(const OutputFacts& facts);

}  // namespace probe::compare
