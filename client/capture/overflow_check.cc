#include "client/capture/overflow_check.h"

#include <atomic>
#include <cmath>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "client/capture/flat_values.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

constexpr size_t kRememberedTensors = 1 << 16;

// Which non-finite values there are.
struct Kinds {
  bool nan = false, above = false, below = false;

  void Add(const probe_statistics& statistics) {
    nan = nan || statistics.nan_count > 0;
    above = above || statistics.positive_infinity_count > 0;
    below = below || statistics.negative_infinity_count > 0;
  }
  bool any() const { return nan || above || below; }
};

Kinds KindsOf(const probe_tensor& tensor) {
  Kinds kinds;
  kinds.Add(tensor.statistics);
  return kinds;
}

// What a tensor keeps through any change of shape.
using Fingerprint = std::tuple<int32_t, uint64_t, uint64_t, uint64_t, double, double>;

Fingerprint FingerprintOf(const probe_tensor& tensor) {
  const probe_statistics& s = tensor.statistics;
  return {tensor.dtype, s.nan_count, s.positive_infinity_count, s.negative_infinity_count,
          s.min,        s.max};
}

struct State {
  std::mutex mutex;
  // Whether the non-finite values of a result were meant. Guarded by mutex, as `hits` is.
  std::map<Fingerprint, bool> meant;
  int64_t hits = 0;
  // The sequence of the hit that reached the limit.
  std::atomic<uint64_t> last_hit = 0;
};

State& TheState() {
  static auto* const state = new State;
  return *state;
}

struct Inputs {
  bool accident = false;  // One holds a non-finite value that was not meant.
  Kinds meant;
  bool infinite_number = false;
};

Inputs ReadInputs(const probe_call& call, ValueRole role, const State& state) {
  Inputs inputs;
  ForEachValueRead(call, role, [&](const probe_value& value, size_t position) {
    inputs.infinite_number = inputs.infinite_number || std::isinf(value.real);
    if (value.kind != PROBE_TENSOR) return;
    const probe_tensor& tensor = call.tensors[value.integer];
    const Kinds kinds = KindsOf(tensor);
    if (!kinds.any()) return;
    if (tensor.dims == 0 && !kinds.nan && !state.meant.contains(FingerprintOf(tensor))) {
      inputs.infinite_number = true;
      return;
    }
    // Of a tensor that no call made: a mask, or a fresh buffer that is being filled in parts.
    const bool filled = role == ValueRole::kMoves && position == 0 &&
                        (call.write_count > 0 || Session::Get().Text(call.op.name).ends_with('_'));
    const auto known = state.meant.find(FingerprintOf(tensor));
    if (known != state.meant.end() ? known->second : filled || !(kinds.nan || kinds.above)) {
      inputs.meant.Add(tensor.statistics);
    } else {
      inputs.accident = true;
    }
  });
  return inputs;
}

bool IsHit(const Record::Heading& heading, const probe_call& call, State& state) {
  // A module, or its gradients, mostly show again what an API has made.
  const bool encloses =
      heading.kind == Record::Kind::kModule || heading.kind == Record::Kind::kParameterGradients;
  const ValueRole role = ValueRoleOf(call, encloses || heading.gradient);
  // What a collective reads, it also sends, and the rest of its arguments are buffers.
  const Inputs inputs = heading.communicates ? Inputs() : ReadInputs(call, role, state);
  bool hit = inputs.accident;
  const auto examine = [&](const probe_tensor& tensor) {
    const Kinds out = KindsOf(tensor);
    if (!out.any()) return;
    const auto known = state.meant.find(FingerprintOf(tensor));
    bool meant = false;
    if (encloses || heading.communicates) {
      meant = known != state.meant.end() ? known->second : !(out.nan || out.above);
    } else if (role == ValueRole::kComputes) {
      meant = !out.nan && (!out.above || inputs.meant.above) &&
              (!out.below || inputs.meant.below || inputs.meant.above || inputs.infinite_number);
    } else {
      meant = role == ValueRole::kAllocates || inputs.meant.nan ||
              (!out.nan && (inputs.meant.any() || inputs.infinite_number));
    }
    meant = meant && !inputs.accident;
    if (state.meant.size() >= kRememberedTensors) state.meant.clear();
    state.meant[FingerprintOf(tensor)] = meant;
    hit = hit || !meant;
  };
  for (const probe_value& value :
       std::span(call.values + call.results_begin, call.values + call.value_count)) {
    if (value.kind == PROBE_TENSOR) examine(call.tensors[value.integer]);
  }
  for (const probe_write& write : std::span(call.writes, call.write_count)) {
    examine(call.tensors[write.after]);
  }
  return hit;
}

std::string NameOf(const Record::Heading& heading, const probe_call& call) {
  std::string name(Session::Get().Text(call.op.name));
  const std::string number = std::to_string(call.op.index);
  const char* direction = heading.gradient ? ".backward" : ".forward";
  switch (heading.kind) {
    case Record::Kind::kOperator:
      return name;
    case Record::Kind::kModule:
      return "Module." + name + direction + "." + number;
    case Record::Kind::kParameterGradients:
      return "Module." + name + ".parameters_grad";
    default:
      return name + "." + number + direction;
  }
}

}  // namespace

void SubmitIfOverflowing(const Record::Heading& heading, probe_call& call) {
  const std::span tensors(call.tensors, call.tensor_count);
  if (std::ranges::none_of(tensors, [](const auto& tensor) { return KindsOf(tensor).any(); })) {
    return;
  }
  Session& session = Session::Get();
  // A server gets each hit twice, as an operator and as the records around it.
  const bool counts = !session.plan().operators || heading.kind <= Record::Kind::kApi;
  State& state = TheState();
  std::string line;
  {
    const std::lock_guard lock(state.mutex);
    if (state.last_hit != 0 && (counts || call.sequence > state.last_hit)) return;
    if (!IsHit(heading, call, state)) return;
    if (counts) {
      line = "a NaN or an infinity in " + NameOf(heading, call) + " at step " +
             std::to_string(call.step);
      if (++state.hits == session.settings().overflow_limit) {
        state.last_hit = call.sequence;
        line += "; that reaches overflow_nums, so capture ends";
      }
    }
    constexpr int64_t kReportedHits = 10;
    if (state.hits > kReportedHits && state.last_hit == 0) line.clear();
  }
  std::vector<probe_tensor> without_bytes;
  call.flags &= ~PROBE_CALL_HELD;
  if (probe_release_tensors(session.client(), &call) == 0) {
    without_bytes.assign(tensors.begin(), tensors.end());
    for (probe_tensor& tensor : without_bytes) tensor.flags &= ~PROBE_TENSOR_HAS_CONTENT;
    call.tensors = without_bytes.data();
    if (!line.empty()) line += " (its tensors had left the queue; a larger queue_bytes keeps them)";
  }
  probe_submit(session.client(), &call);
  if (!line.empty()) probe_report(session.client(), line.c_str());
}

bool OverflowLimitReached() { return TheState().last_hit != 0; }

}  // namespace probe::capture
