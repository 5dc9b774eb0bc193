#include "comparator/judge/expectation.h"

#include <set>

#include <ATen/ATen.h>

#include "common/record/content.h"

namespace probe {
namespace {

// Bounds the replays spent on finding axes of one length.
constexpr size_t kMaxCandidates = 64;

v1::Content ContentOf(const at::Tensor& plain, const ChunkSink& emit) {
  return SplitContent({static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()}, emit);
}

void AddBounds(const Examined& output, const ChunkSink& emit, v1::Expectation::Output& out) {
  const at::Tensor allowed = at::empty_like(output.expected);
  const at::Tensor forgiven = at::empty_like(allowed), typical = at::empty_like(allowed);
  const double* expected = output.expected.const_data_ptr<double>();
  const bool leans = output.check.device().bias_score() > 1;
  const Allowance of_bias = output.tolerance.OfBias();
  const std::array columns = {allowed.data_ptr<double>(), forgiven.data_ptr<double>(),
                              typical.data_ptr<double>()};
  for (int64_t i = 0, count = allowed.numel(); i < count; ++i) {
    const Bounds bounds = BoundsAt(out.dtype(), output.tolerance.allowance, expected[i], i);
    columns[0][i] = bounds.allowed;
    columns[1][i] = bounds.forgiven;
    columns[2][i] = leans ? BoundsAt(out.dtype(), of_bias, expected[i], i).typical : bounds.typical;
  }
  if (output.unwritten) {
    output.unwritten->Of(allowed).fill_(INFINITY);
    output.unwritten->Of(forgiven).fill_(INFINITY);
  }
  out.set_allowed_lean(output.allowed_lean);
  *out.mutable_allowed() = ContentOf(allowed, emit);
  *out.mutable_forgiven() = ContentOf(forgiven, emit);
  *out.mutable_typical() = ContentOf(typical, emit);
}

// Every way to pick, for each operand, one dimension of this length or none; most picks first.
std::vector<std::vector<int>> Candidates(const Recording& recording, int64_t length) {
  std::vector<std::vector<int>> candidates = {
      std::vector<int>(recording.call().tensors_size(), -1)};
  for (const uint32_t position : recording.operands()) {
    std::vector<std::vector<int>> longer;
    const v1::Tensor& tensor = recording.call().tensors(position);
    for (const std::vector<int>& candidate : candidates) {
      for (int d = tensor.shape_size() - 1; d >= -1 && longer.size() < kMaxCandidates; --d) {
        if (d >= 0 && tensor.shape(d) != length) continue;
        longer.push_back(candidate);
        longer.back()[position] = d;
      }
    }
    candidates = std::move(longer);
  }
  return candidates;
}

// Many kernels do not check that operands of one rank agree, and would read or write out of bounds.
bool KeepsShapesAlike(const Recording& recording, const std::vector<int>& dims, int64_t length) {
  const v1::Call& call = recording.call();
  for (const uint32_t picked : recording.operands()) {
    for (const uint32_t other : recording.operands()) {
      const int d = dims[picked];
      if (d >= 0 && call.tensors(other).shape_size() == call.tensors(picked).shape_size() &&
          call.tensors(other).shape(d) == length && dims[other] != d) {
        return false;
      }
    }
  }
  return true;
}

// The dimension of `whole` whose slice `part` is, or -1.
int SlicedDimension(const at::Tensor& whole, const at::Tensor& part, int64_t length,
                    int64_t first) {
  for (int d = 0; part.defined() && d < whole.dim(); ++d) {
    if (whole.size(d) != length) continue;
    const at::Tensor slice = whole.slice(d, first);
    if (slice.sizes() != part.sizes()) continue;
    const at::Tensor wanted = Numbers(slice);
    const double scale =
        wanted.numel() == 0 ? 0 : wanted.nan_to_num(0, 0, 0).abs().max().item<double>();
    if (Numbers(part).allclose(wanted, 1e-9, 1e-12 * scale, /*equal_nan=*/true)) return d;
  }
  return -1;
}

// Tries each candidate on the reference. The slice leaves out the start, so that a call whose
// results depend on position, as a causal mask's do, does not pass for independent.
void AddAxes(const Examination& examination, const std::vector<const Examined*>& outputs,
             int64_t length, v1::Expectation& out) {
  const Reference& reference = examination.reference();
  const int64_t first = length / 2;
  std::set<std::vector<int>> found;
  for (const std::vector<int>& dims : Candidates(examination.recording(), length)) {
    if (std::ranges::max(dims) < 0 || !(examination.traits().sum_of_products ||
                                        KeepsShapesAlike(examination.recording(), dims, length))) {
      continue;
    }
    Tensors inputs = reference.Inputs();
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] >= 0) inputs[i] = inputs[i].slice(dims[i], first).contiguous();
    }
    const std::optional<Outputs> part =
        reference.Run(examination.recording().call(), std::move(inputs));
    if (!part) continue;
    std::vector<int> output_dims;
    output_dims.reserve(outputs.size());
    for (const Examined* output : outputs) {
      const Slot& slot = examination.slots()[output->slot];
      output_dims.push_back(
          SlicedDimension(slot.In(reference.outputs()), slot.In(*part), length, first));
    }
    if (std::ranges::max(output_dims) < 0 || !found.insert(output_dims).second) continue;
    v1::Expectation::Axis& axis = *out.add_axes();
    axis.set_length(length);
    axis.mutable_tensor_dims()->Add(dims.begin(), dims.end());
    axis.mutable_output_dims()->Add(output_dims.begin(), output_dims.end());
  }
}

}  // namespace

v1::Expectation BuildExpectation(const Examination& examination, const ChunkSink& emit,
                                 bool with_axes) {
  v1::Expectation expectation;
  const Recording& recording = examination.recording();
  *expectation.mutable_call() = recording.call();
  std::vector<const Examined*> outputs;
  for (const Examined& output : examination.outputs()) {
    const Slot& slot = examination.slots()[output.slot];
    if (!output.actual.defined()) continue;
    // An output of the wrong shape was not compared; the reference's is what the script must see.
    const at::Tensor unmatched =
        output.expected.defined() ? at::Tensor() : slot.In(examination.reference().outputs());
    const at::Tensor& shaped = unmatched.defined() ? unmatched : output.actual;
    outputs.push_back(&output);
    v1::Expectation::Output& out = *expectation.add_outputs();
    out.set_name(slot.name);
    slot.operand >= 0 ? out.set_written_tensor(slot.operand) : out.set_result(slot.result);
    out.set_dtype(output.check.dtype());
    out.mutable_shape()->Add(shaped.sizes().begin(), shaped.sizes().end());
    if (unmatched.defined()) continue;
    *out.mutable_expected() = ContentOf(output.expected, emit);
    if (IsFloating(output.actual)) AddBounds(output, emit, out);
  }
  std::set<int64_t> lengths;
  for (const uint32_t position : recording.operands()) {
    for (const int64_t size : recording.call().tensors(position).shape()) {
      if (size > 1 && with_axes && !outputs.empty()) lengths.insert(size);
    }
  }
  for (const int64_t length : lengths) AddAxes(examination, outputs, length, expectation);
  return expectation;
}

}  // namespace probe
