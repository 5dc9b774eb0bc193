// Follows one step of one rank, and tells the calls that introduce a difference from those that
// inherit one, and both from rounding.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "comparator/analysis/compare/divergences.h"
#include "comparator/analysis/compare/origins.h"
#include "comparator/analysis/compare/pairing.h"
#include "comparator/analysis/compare/rounding.h"
#include "comparator/analysis/torch_internal_calls.h"

namespace probe::compare {

// What earlier steps leave to later ones. Ranks share it, as they share their weights.
struct History {
  void Merge(const History& other);

  // Values have differed beyond rounding.
  bool diverged = false;
  // Values have differed by rounding, and this was the greatest relative error of a matrix.
  bool noisy = false;
  double drift = 0;
  // The weights may have been updated since the comparison began.
  bool trained = false;
  // The runs' dtypes or precision flags differ, and the coarsest unit roundoff seen.
  bool mixed = false;
  double coarsest = 0;
  // The runs have made different calls, or calls on different shapes.
  bool unlike = false;
};

// Not thread-safe.
class Tracer {
 public:
  struct Setting {
    const Scope& scope;
    CallCursor& tested;
    CallCursor& reference;
    Divergences& divergences;
    uint32_t rank = 0;
    uint32_t attempt = 0;
    uint64_t step = 0;
    bool exact = false;
    // Calls were lost or passed over, so one that a run lacks is no finding.
    bool partial = false;
    // The runs have one kind of device, and so should run the same operators.
    bool same_backend = true;
  };

  Tracer(Setting setting, const History& history)
      : setting_(setting), before_(history), history_(history) {}

  // Takes the step's calls in order, with their rows measured. Sets the agreement and the remark of
  // each row, adds the findings, and returns the call's agreement.
  absl::StatusOr<v1::Agreement> Follow(CallPair& pair);

  // With this step.
  History history() const;
  // The greatest relative error that was put down to rounding.
  double largest_rounding() const { return level_; }

 private:
  using Cause = v1::Divergence::Cause;
  struct Visit;

  // Takes each call in order. kWork also for any call that can safely be followed as such.
  Purpose PurposeOf(const CallPair& pair);
  // Leaves no trace in what later calls are judged by.
  absl::StatusOr<v1::Agreement> FollowAside(Purpose purpose, CallPair& pair, Visit& visit);

  absl::Status FollowLone(CallPair& pair);
  bool IsWorthReporting(const v1::Call& lone) const;
  void NotePrecision(const CallPair& pair, Visit& visit);

  // Each settles one row.
  void FollowStructure(LeafPair& row, Visit& visit);
  void FollowArgument(LeafPair& row, Visit& visit);
  void FollowInput(LeafPair& row, Visit& visit);
  void FollowOutput(LeafPair& row, Visit& visit);
  void Accept(LeafPair& row, double error);
  void Blame(LeafPair& row, Cause cause, std::string reason, Visit& visit, Judgement judged = {});

  // The finding of a call that only one run makes, if that made one of the row's tensors.
  v1::Divergence* LoneMaker(const LeafPair& row) const;
  bool LooksLikeWeight(const LeafPair& row, const Visit& visit) const;
  // For a tensor that no recorded call made.
  Judgement JudgeArrival(const LeafPair& row, bool weight) const;
  Judgement JudgeResult(const LeafPair& row, const Visit& visit) const;
  double Level() const;

  CallEvidence EvidenceOf(const Visit& visit, const v1::Divergence& finding) const;
  absl::Status Report(const CallPair& pair, const Visit& visit);
  absl::Status Describe(const CallPair& pair, v1::Divergence& finding);

  const Setting setting_;
  const History before_;
  History history_;
  Origins origins_;
  TorchInternalCalls tested_purposes_{setting_.tested};
  TorchInternalCalls reference_purposes_{setting_.reference};
  uint64_t position_ = 0;
  // The latest API in which only one run has called some operator.
  std::optional<std::string> unlike_api_;
  std::string previous_;  // The name of the last call that both runs made.

  // In this step: the greatest relative error put down to rounding, and that of a single number.
  double level_ = 0;
  double scalar_level_ = 0;
  // Rounding has changed an index or a mask.
  bool discrete_noise_ = false;
  bool backward_seen_ = false;
  double largest_gradient_ = 0;

  // An API's record comes before its operators', one of which may be the kernel at fault.
  struct BlamedApi {
    std::string name;
    v1::Divergence* finding = nullptr;  // Null unless it waits for that operator.
    bool diverged_before = false;
  } blamed_;
  // By whether the call is the reference's: the latest finding of lone calls, and whether the next
  // such call continues it.
  std::array<v1::Divergence*, 2> lone_ = {};
  std::array<bool, 2> in_lone_stretch_ = {};
};

}  // namespace probe::compare
