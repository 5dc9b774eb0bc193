// What the tracer has learnt of the call at hand. Only its own files include this.
#pragma once

#include <string>
#include <vector>

#include "comparator/analysis/compare/call_rules.h"
#include "comparator/analysis/compare/tracer.h"

namespace probe::compare {

struct Tracer::Visit {
  struct Suspicion {
    Cause cause;
    const LeafPair* row;
    std::string reason;
    Judgement judged;
  };

  CallState state() const { return {after_divergence, already_blamed, diverged}; }

  const CallPair& pair;
  const v1::Call& call;
  // Something before the call has diverged.
  bool after_divergence = false;
  // It is part of an API that has a finding.
  bool already_blamed = false;
  double roundoff = 0;
  bool mixed = false;

  // Of the inputs.
  std::vector<const Difference*> floating;
  bool any_input = false;
  bool unseen = false;  // Some are not recorded, or have no counterpart.
  bool diverged = false;
  bool uninitialised = false;
  // One differs, but may be a buffer that is not filled yet. The call that reads it will tell.
  bool unfilled = false;
  bool dtensor = false;
  bool vague = false;  // Equal statistics say little of a mask or of indices.
  double error = 0;

  bool wrong_results = false;  // Some result differs beyond rounding.
  bool changes_values = false;
  std::vector<Suspicion> suspicions;
};

}  // namespace probe::compare
