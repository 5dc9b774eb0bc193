// What probe knows about operators that their schemas and tags do not say. Capture, the judge and
// the analyses all read this one table, through OperatorFacts. It holds facts of the mathematics
// and of torch, and no tolerances. An operator that it does not name gets the general rules.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace probe {

enum class Fact : uint8_t {
  // What it does with the values that it is given. ValueRole puts the first four together.
  kAllocates,          // Nothing has written its result.
  kImitatesFirst,      // It takes only the shape and the type of its first argument.
  kOverwritesInPlace,  // Its in-place form replaces its first argument without reading it.
  kMoves,              // Its results are elements of its arguments, or constants among them.
  kImitatesSecond,     // It takes only the shape, type or device of its second argument.
  kTakesUnfilled,      // It views or partly writes its first argument, which may be unfilled.
  kMayReturnInput,     // Its result may be its first argument itself.
  kPlaces,             // Its plain arguments and results say where or how a tensor is stored.
  kTakesWeights,       // The arguments after its first are weights.
  kReadsEveryBuffer,   // A collective that reads all of its tensors.
  kOnlyReceives,       // A collective that reads none of them.

  // What its schema leaves out.
  kUndeclaredView,
  kWritesRunningStatistics,
  kAutocastsInside,  // Its kernel calls operators that autocast then rewrites.

  // Why replaying it is unsafe, or proves nothing.
  kSideEffects,
  kDescribesMemory,  // It answers a question about memory or the backend.
  kReadsStorage,     // It depends on the memory around its tensors.

  // What it computes. Traits explains these, and adds what depends on a call's arguments.
  kExact,
  kExactIfReal,
  kConverts,
  kPointwise,  // Only those that torch does not tag so.
  kReducesEachItem,
  kFusedOptimizer,
  kArithmetic,
  kMultiplies,
  kActivation,
  kMatrixProduct,
  kScaledProduct,
  kUsesMatrixProducts,
  kConvolution,
  kRecurrent,
  kAttention,
  kFourier,
  kSumOfProducts,
  kPlainSum,
  kAccumulates,
  kScattersSums,  // It adds each term straight into its place in the result.
  kRounds,        // As a step of a longer formula, it is taken to round once.

  // Where more than one answer is right.
  kPoolsMaximum,
  kReturnsOnlyIndices,
  kOrders,
  kRunningExtreme,
  kPicksElement,
  kGradientJumps,  // By definition, where two values change order or one crosses a bound.
  kOnlyDraws,      // Its result is a random draw, which has no derivative by any of its arguments.
  kSteps,  // It is flat between jumps, so a backward around it may pass the gradient on by design.
  kDecomposes,  // The signs of its vectors, or its pivots, are a choice.
  // After that many results comes what the backend keeps for its own backward pass.
  kOneResult,
  kTwoResults,
  kThreeResults,

  // The standard by which msprobe judges it, where that is not the benchmark standard.
  kAbsoluteStandard,
  kBinaryStandard,
  kUlpStandard,

  // The rest hold for a whole family: an operator, its API and its module, in any number of
  // dimensions and in both directions. "layer_norm" then also names "native_layer_norm_backward"
  // and "LayerNorm". compare::Conditioning explains most of them.
  kBounded,
  kReduction,
  kProduct,
  kBends,  // Bounded, but its gradient jumps.
  kNormalises,
  kSingular,
  kDrawsRandomNumbers,
};

constexpr bool HoldsForFamily(Fact fact) { return fact >= Fact::kBounded; }

struct OperatorRow {
  Fact fact;
  // Stems (see StemOf), with a space between them. A "*" at either end of one stands for any text,
  // and a "-" in front makes it an exception.
  std::string_view stems;
};

// A fact may have several rows.
std::span<const OperatorRow> OperatorTable();

}  // namespace probe
