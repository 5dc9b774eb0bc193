#include "client/capture/recomputation.h"

#include <bit>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include <ATen/SavedTensorHooks.h>
#include <c10/core/GradMode.h>
#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>

#include "client/capture/flat_values.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

// Once a step has had this many calls that might be recomputed, its recomputations are not checked.
constexpr size_t kMostOriginals = 1 << 20;

struct ForwardCall {
  uint64_t sequence = 0;
  probe_statistics output{};
};

// Of one step. Each key is a hash.
struct Originals {
  uint64_t turn = 0;
  ska::flat_hash_map<uint64_t, uint64_t> by_shapes;  // To a sequence number.
  ska::flat_hash_map<uint64_t, ForwardCall> by_inputs;
  ska::flat_hash_set<uint64_t> operands;
  ska::flat_hash_set<uint64_t> outputs;
  // In the recomputation of these nodes a difference has been reported, or other kernels have run.
  ska::flat_hash_set<uint64_t> reported;
  ska::flat_hash_set<uint64_t> rerouted;
};

struct State {
  std::mutex mutex;
  Originals originals;  // Guarded by mutex.
};

State& TheState() {
  static auto* const state = new State;
  return *state;
}

// A digest takes in the gaps of a strided tensor too, which may hold anything.
uint64_t ValuesOf(const probe_call& call, const probe_tensor& tensor) {
  if ((tensor.flags & PROBE_TENSOR_HAS_CHECKSUM) != 0) return tensor.checksum;
  int64_t reach = 1, count = 1;
  const int64_t* shape = call.integers + tensor.geometry;
  for (uint32_t d = 0; d < tensor.dims; ++d) {
    reach += (shape[d] - 1) * shape[tensor.dims + d];
    count *= shape[d];
  }
  return HasBytes(tensor) && reach <= count ? HashOfBytes(call, tensor) : HashOf(tensor.statistics);
}

// What Settle needs to know of a call.
struct Digests {
  Digests(const probe_call& call, ValueRole role)
      : shapes(Mix(Mix(0, call.op.name), call.api.name)) {
    ForEachValueRead(call, role, [&](const probe_value& value, size_t) {
      if (value.kind != PROBE_TENSOR) {
        inputs = Mix(Mix(inputs, value.integer), std::bit_cast<uint64_t>(value.real));
        return;
      }
      const probe_tensor& tensor = call.tensors[value.integer];
      AddShape(call, tensor);
      inputs = Mix(inputs, ValuesOf(call, tensor));
      differentiated = differentiated || (tensor.flags & PROBE_TENSOR_REQUIRES_GRAD) != 0;
    });
    operands = Mix(inputs, shapes);
    // Later results are often scratch space.
    const std::span results(call.values + call.results_begin, call.values + call.value_count);
    const auto first = std::ranges::find(results, PROBE_TENSOR, &probe_value::kind);
    if (first == results.end()) return;
    output = &call.tensors[first->integer];
    AddShape(call, *output);
    inputs = Mix(inputs, shapes);
  }

  void AddShape(const probe_call& call, const probe_tensor& tensor) {
    shapes = Mix(shapes, tensor.dtype);
    for (const int64_t size : std::span(call.integers + tensor.geometry, tensor.dims)) {
      shapes = Mix(shapes, size);
    }
  }

  uint64_t shapes;
  uint64_t inputs = 0;
  uint64_t operands = 0;  // As `inputs`, without the shape of the output.
  bool differentiated = false;
  const probe_tensor* output = nullptr;
};

}  // namespace

bool PacksSavedTensors() { return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty(); }

bool RecomputationDiffered(uint64_t node) {
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  return state.originals.turn == Session::Get().turn() && state.originals.reported.count(node) > 0;
}

Recomputation::Recomputation(const Scope& scope, bool random) : random_(random) {
  const Session& session = Session::Get();
  // A stretch may hold a recomputation and leave out its original.
  if (session.settings().scope[0].label.name != 0) return;
  turn_ = session.turn();
  node_ = scope.node_number;
  const Phase phase = scope.phase(false);
  // Reentrant checkpointing runs its forward pass without gradients. Other code turns gradients on
  // in a backward pass too, such as a reversible layer, and it does not promise equal values.
  if (phase == Phase::kRecompute && scope.site.turn == turn_ &&
      (PacksSavedTensors() || scope.in_checkpoint_node)) {
    role_ = Role::kRepeat;
    originals_had_gradients_ = !scope.in_checkpoint_node;
  } else if (phase == Phase::kForward && (PacksSavedTensors() || !c10::GradMode::is_enabled())) {
    role_ = Role::kOriginal;
  }
}

bool Recomputation::needs_checksums() const {
  return role_ != Role::kNone && random_ && !Session::Get().plan().bytes;
}

void Recomputation::Settle(probe_call& call) const {
  if (role_ == Role::kNone) return;
  const ValueRole role = ValueRoleOf(call, /*named_by_user=*/false);
  const Digests digests(call, role);
  // Checkpointing stops its last call as soon as that has saved its tensors.
  const bool stopped =
      role_ == Role::kRepeat && originals_had_gradients_ && (call.flags & PROBE_CALL_RAISED) != 0;
  if (!stopped &&
      (digests.output == nullptr || (digests.output->flags & PROBE_TENSOR_HAS_STATISTICS) == 0)) {
    return;
  }
  const uint64_t output = stopped ? 0 : Mix(digests.shapes, ValuesOf(call, *digests.output));
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  Originals& originals = state.originals;
  if (role_ == Role::kOriginal && originals.turn != turn_) originals = {.turn = turn_};
  if (originals.turn != turn_ || originals.outputs.size() >= kMostOriginals) return;
  if (role_ == Role::kOriginal) {
    originals.by_shapes.emplace(digests.shapes, call.sequence);
    originals.by_inputs.emplace(digests.inputs,
                                ForwardCall{call.sequence, digests.output->statistics});
    originals.operands.insert(digests.operands);
    originals.outputs.insert(output);
    return;
  }
  if (originals.reported.count(node_) > 0 || (stopped ? originals.operands.count(digests.operands)
                                                      : originals.outputs.count(output)) > 0) {
    return;
  }
  if (!originals_had_gradients_) {  // A checkpoint inside this one repeats this very call.
    originals.operands.insert(digests.operands);
    originals.outputs.insert(output);
  }
  // A fused recurrent layer has another kernel for when gradients are off.
  if (!originals_had_gradients_ && HasFact(Session::Get().Text(call.op.name), Fact::kRecurrent)) {
    originals.rerouted.insert(node_);
    return;
  }
  if (const auto same = originals.by_inputs.find(digests.inputs);
      same != originals.by_inputs.end()) {
    call.recomputation = {same->second.sequence, same->second.output, /*same_inputs=*/1};
    originals.reported.insert(node_);
    return;
  }
  // Other values matter only on their way to a gradient. A counter or a running mean may move on.
  if (!digests.differentiated || role != ValueRole::kComputes) return;
  const auto alike = originals.by_shapes.find(digests.shapes);
  if (alike == originals.by_shapes.end() && !originals_had_gradients_) {
    // torch picks some kernels by whether gradients are on, and they round differently.
    originals.rerouted.insert(node_);
  } else if (originals.rerouted.count(node_) == 0) {
    call.recomputation = {alike == originals.by_shapes.end() ? call.sequence : alike->second};
    originals.reported.insert(node_);
  }
}

}  // namespace probe::capture
