// Reads one step of one rank, and keeps the values that another run of the same model would have
// too, whichever calls it makes: modules' inputs and outputs, weights, gradients and updates.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "comparator/analysis/compare/layer_names.h"
#include "comparator/analysis/compare/leaves.h"
#include "comparator/analysis/run_source.h"

namespace probe::compare {

enum class ValueKind : char {
  kHeld,          // A weight, a buffer or the optimizer's state, as the step found it.
  kInput,         // Of a module. In the backward pass, a gradient that enters the module.
  kOutput,        // Of a module. In the backward pass, a gradient that leaves it.
  kResult,        // The last that the step computed outside any module, or one that no call reads.
  kPassGradient,  // What one backward pass of one rank adds to a parameter's gradient.
  kGradient,      // A parameter's gradient, as the optimizer gets it.
  kWritten,       // As kHeld, but as the step left it.
};

// What two runs call one value.
struct ValueKey {
  auto operator<=>(const ValueKey&) const = default;

  bool OfModule() const { return kind == ValueKind::kInput || kind == ValueKind::kOutput; }

  bool IsUnreadResult() const { return kind == ValueKind::kResult && !product.empty(); }

  ValueKind kind = ValueKind::kHeld;
  // The canonical name of the module, or of the weight or buffer.
  std::string path;
  // "input.0", or a key of the optimizer's state, or for a result the stem of its operator.
  std::string leaf;
  bool backward = false;
  // Set where an operator that takes a module's weight stands for the module, as in a compiled
  // graph. It tells that operator from the module's others. For a result that no call reads, its
  // form.
  std::string product;
};

// Whether it is a parameter's gradient, of one pass or of all.
inline bool IsParameterGradient(const ValueKey& key) {
  return key.kind == ValueKind::kGradient || key.kind == ValueKind::kPassGradient;
}

struct RankValues;

// One call of a module, in one direction.
struct ModuleSpan {
  std::string path;
  bool backward = false;
  bool product = false;
  // The sequence numbers of the first call inside it, and of its own record.
  uint64_t begin = 0;
  uint64_t end = 0;
  CallPointer call;
};

// One rank's share of a value, in one use of its module.
struct Piece {
  const v1::Tensor& tensor() const { return call->tensors(static_cast<int>(position)); }

  CallPointer call;
  uint32_t position = 0;
  const RankValues* rank = nullptr;
  uint32_t use = 0;  // From 0, in the order of the forward calls.
  const ModuleSpan* span = nullptr;
};

// A call, reduced to the fingerprints of the tensors that it reads and makes.
struct FlowNode {
  uint64_t sequence = 0;
  std::vector<uint64_t> inputs;
  std::vector<uint64_t> outputs;
  bool backward = false;
  bool draws = false;         // It draws random numbers.
  bool decides = false;       // It makes indices or a mask.
  bool receives = false;      // Its results come from other ranks too.
  bool hides_inputs = false;  // It reads tensors that its record does not show.
};

// Pieces point into it, so it does not move.
struct RankValues {
  // The coarsest unit roundoff among the calls up to that one.
  double RoundoffUpTo(uint64_t sequence) const;

  const SourceAttempt* attempt = nullptr;
  uint64_t step = 0;
  std::unique_ptr<CallCursor> cursor;

  std::map<ValueKey, std::vector<Piece>> values;  // Each in the order of uses.
  std::vector<std::unique_ptr<ModuleSpan>> spans;
  std::vector<FlowNode> flow;
  // How often each module, or each operator that stands for one, was called forward.
  std::map<std::pair<std::string, std::string>, uint32_t> uses;
  absl::flat_hash_set<std::string> parameters;  // As against buffers.
  std::map<uint64_t, double> roundoffs;         // From each sequence number on.

  // The same on ranks that were given the same batch, and the first module that it went through.
  uint64_t batch = 0;
  std::string first_module;
  // How often it ran the model: its micro-batches, or the tokens that it decoded one by one.
  uint32_t passes = 1;
  // The factor that a GradScaler has put into its gradients, which are recorded before it unscales
  // them.
  double loss_scale = 1;
  // The sequence number of the optimizer's first call.
  uint64_t first_update = UINT64_MAX;
  // Its forward pass is known to have no call whose gradient jumps, as ReLU's does at zero.
  bool smooth = false;
};

// The same for a tensor and its transposes; 0 if its values were not read.
uint64_t FingerprintOf(const v1::Tensor& tensor);

// The same for copies of a tensor. Unlike a fingerprint, it tells apart two that share their
// extremes.
uint64_t IdentityOf(const v1::Tensor& tensor);

// `layers` is null unless this run's names are to be mapped. It takes from `room` the bytes that it
// keeps, and returns ResourceExhausted when those run out.
absl::StatusOr<std::unique_ptr<RankValues>> ReadRankValues(RunSource& source,
                                                           const SourceAttempt& attempt,
                                                           uint64_t step, const LayerNames* layers,
                                                           int64_t& room);

}  // namespace probe::compare
