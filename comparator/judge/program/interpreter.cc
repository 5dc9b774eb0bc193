#include "comparator/judge/program/interpreter.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/record/record.h"
#include "comparator/judge/formulas/formulas.h"
#include "comparator/judge/intermediate_noise.h"

namespace probe {
namespace {

void Describe(const at::Tensor& tensor, v1::DType dtype, v1::Tensor& record) {
  record.set_dtype(dtype);
  if (!tensor.defined()) return;
  record.mutable_shape()->Assign(tensor.sizes().begin(), tensor.sizes().end());
  record.mutable_strides()->Assign(tensor.strides().begin(), tensor.strides().end());
}

at::Tensor Widened(const at::Tensor& tensor) { return tensor.to(Widest(tensor.scalar_type())); }

bool IsNarrow(v1::DType dtype) {
  return Info(dtype).floating() &&
         Info(dtype).mantissa_bits < Info(v1::DTYPE_FLOAT32).mantissa_bits;
}

bool Writes(const Node& node, uint32_t value) {
  return std::ranges::count(node.written(), value) > 0;
}

// Whether every floating operand and result has one dtype in the job.
bool HasOneDType(const v1::Call& call) {
  v1::DType seen = v1::DTYPE_UNSPECIFIED;
  return std::ranges::all_of(call.tensors(), [&](const v1::Tensor& tensor) {
    if (!Info(tensor.dtype()).floating()) return true;
    const v1::DType before = std::exchange(seen, tensor.dtype());
    return before == v1::DTYPE_UNSPECIFIED || before == seen;
  });
}

// These read the bits of a number, or its place among the numbers of its type.
bool NeedsOwnDTypes(const OperatorName& name) {
  return (name.base == "view" && name.overload == "dtype") ||
         IsOneOf(name.base, {"nextafter", "nan_to_num"});
}

}  // namespace

void ForEachOperand(const Node& node, absl::FunctionRef<void(uint32_t)> visit) {
  for (const v1::Argument& argument : node.arguments()) ForEachTensor(argument.value(), visit);
}

std::vector<int> LastUses(const v1::Program& program) {
  std::vector<int> last(program.inputs(), -1);
  for (int i = 0; i < program.nodes_size(); ++i) {
    ForEachOperand(program.nodes(i), [&](uint32_t value) { last[value] = i; });
    for (const Node::Result& result : program.nodes(i).results()) {
      last.resize(std::max<size_t>(last.size(), result.value() + 1), -1);
      last[result.value()] = i;
    }
  }
  for (const v1::Value& output : program.outputs()) {
    ForEachTensor(output, [&](uint32_t value) { last[value] = INT_MAX; });
  }
  return last;
}

bool OnlyConverts(const BoundNode& bound) {
  return HasFact(bound.call.op().name().text(), Fact::kConverts) && !HasOneDType(bound.call);
}

void Interpreter::Set(uint32_t number, c10::IValue value, v1::DType dtype) {
  values_.resize(std::max<size_t>(values_.size(), number + 1));
  values_[number] = {std::move(value), dtype};
}

void Interpreter::Resolve(v1::Value& value, BoundNode& bound) const {
  if (value.has_list()) {
    for (v1::Value& item : *value.mutable_list()->mutable_items()) Resolve(item, bound);
  }
  if (!value.has_tensor()) return;
  const uint32_t number = value.tensor();
  const auto& [given, dtype] = values_.at(number);
  if (given.isTensor()) {
    value.set_tensor(bound.tensors.size());
    bound.tensors.push_back(given.toTensor());
    bound.values.push_back(number);
    Describe(given.toTensor(), dtype, *bound.call.add_tensors());
  } else if (given.isBool()) {
    value.set_boolean(given.toBool());
  } else if (given.isInt()) {
    value.set_integer(given.toInt());
  } else if (given.isDouble()) {
    value.set_real(given.toDouble());
  } else {
    TORCH_CHECK(given.isNone(), "a program cannot pass on a ", given.tagKind());
    value.Clear();
  }
}

BoundNode Interpreter::Bind(const Node& node) const {
  BoundNode bound;
  v1::Call& call = bound.call;
  call.set_kind(node.op().find("::") == std::string::npos ? v1::Call::KIND_API
                                                          : v1::Call::KIND_OPERATOR);
  call.mutable_op()->mutable_name()->set_text(node.op());
  *call.mutable_precision() = region_.precision();
  *call.mutable_arguments() = node.arguments();
  for (v1::Argument& argument : *call.mutable_arguments()) {
    Resolve(*argument.mutable_value(), bound);
  }
  for (const Node::Result& result : node.results()) {
    v1::Value& value = *call.add_results();
    if (result.dtype() == v1::DTYPE_UNSPECIFIED) continue;
    value.set_tensor(call.tensors_size());
    call.add_tensors()->set_dtype(result.dtype());
  }
  if (node.results().empty()) call.add_results();
  return bound;
}

Kernel Interpreter::KernelFor(const v1::Call& call) const {
  const std::string& op = call.op().name().text();
  const OperatorName name(op);
  // An allocation is harmless, and any use of what it has not been given shows.
  if (name.space == "aten" && HasFact(name.base, Fact::kAllocates) && !name.base.ends_with('_')) {
    if (std::optional<Kernel> allocate = FindOperatorKernel(op)) {
      return [allocate = *std::move(allocate)](const Arguments& arguments) {
        Results results = allocate(arguments);
        const at::Tensor& made = results.at(0).toTensor();
        if (made.is_non_overlapping_and_dense()) made.fill_(IsFloating(made) ? NAN : 0);
        return results;
      };
    }
  }
  if (name.space == "_c10d_functional" && name.base == "wait_tensor") {
    return [](const Arguments& arguments) { return Results{arguments.At(0).value()}; };
  }
  // A compiled graph has the copying form of each view, which reads no further than the view does.
  if (!absl::StartsWith(name.base, "as_strided")) RequireReplayable(call);
  if (IsRandom(call) && name.space != "prims") {
    throw CannotJudge{v1::SKIP_RANDOM, absl::StrCat(op, " is random")};
  }
  std::optional<Kernel> kernel;
  if (mode_ != Mode::kAsInTheJob && extensions_.find_reference) {
    kernel = extensions_.find_reference(op);
  }
  // A loaded library's kernel would be differentiated by the very backward that is in doubt.
  const bool may_run = name.space == "aten" || mode_ != Mode::kDifferentiable;
  // torch's own derivative reads what the kernel has saved, as a hand-written one does.
  if (!kernel && may_run && (mode_ == Mode::kAsInTheJob || mode_ == Mode::kDifferentiable)) {
    kernel = FindBenchKernel(call, extensions_);
  }
  if (!kernel) kernel = FindFormula(op);
  if (!kernel && may_run) kernel = FindBenchKernel(call, extensions_);
  if (!kernel) throw CannotJudge{v1::SKIP_OPAQUE, absl::StrCat(op, " has no reference")};
  return *std::move(kernel);
}

Results Interpreter::RunWide(const Node& node, BoundNode& bound, const Kernel& kernel) {
  const v1::Call& call = bound.call;
  const OperatorName name(node.op());
  Tensors operands = bound.tensors;
  operands.resize(call.tensors_size());
  const auto widen_all = [](Results results) {
    for (c10::IValue& result : results) {
      if (result.isTensor() && result.toTensor().defined()) result = Widened(result.toTensor());
    }
    return results;
  };
  const auto in_own_dtypes = [&] {
    for (size_t i = 0; i < bound.tensors.size(); ++i) {
      operands[i] = bound.tensors[i].to(ToScalarType(call.tensors(static_cast<int>(i)).dtype()));
    }
    return widen_all(Invoke(kernel, call, operands, {}).results);
  };
  if (NeedsOwnDTypes(name) && node.written().empty()) return in_own_dtypes();
  // Neither a view nor a lookup is worth a float64 copy of a whole weight.
  if (OperatorIsView(node.op())) return Invoke(kernel, call, operands, {}).results;
  if (name.base == "embedding") return widen_all(Invoke(kernel, call, operands, {}).results);

  const bool differentiable = mode_ == Mode::kDifferentiable;
  for (size_t i = 0; i < bound.tensors.size(); ++i) {
    TORCH_CHECK(!Writes(node, bound.values[i]) || !IsFloating(operands[i]) ||
                    operands[i].scalar_type() == Widest(operands[i].scalar_type()),
                "the program writes an input that it has not declared");
    // Autograd keeps operands and results, and a later node may write to either.
    operands[i] = differentiable ? Widened(operands[i]).clone() : Widened(operands[i]);
    // A compiler may take a product apart, and round each of its terms.
    if (const v1::DType own = call.tensors(static_cast<int>(i)).dtype();
        IntermediateNoise::Present() && IsNarrow(own) && i == 0 &&
        IsOneOf(name.base, {"mm", "bmm"})) {
      operands[i] = operands[i].clone();
      IntermediateNoise::MayRound(operands[i], Info(own).unit_roundoff());
    }
    if (mode_ == Mode::kRoundedAtRandom && !Writes(node, bound.values[i]) &&
        IsFloating(operands[i]) && std::bernoulli_distribution()(random_)) {
      operands[i] =
          Widened(operands[i].to(ToScalarType(call.tensors(static_cast<int>(i)).dtype())));
    }
  }
  Results results;
  try {
    results = widen_all(Invoke(kernel, call, operands, {.wide = true}).results);
  } catch (const c10::Error&) {
    if (!node.written().empty() || name.space != "aten") throw;
    return in_own_dtypes();  // Some kernels have no float64 form.
  }
  for (size_t i = 0; differentiable && i < bound.tensors.size(); ++i) {
    if (Writes(node, bound.values[i])) bound.tensors[i].copy_(operands[i]);
  }
  for (c10::IValue& result : results) {
    if (!differentiable || !result.isTensor() || !result.toTensor().defined()) continue;
    const auto same = std::ranges::find_if(
        operands, [&](const at::Tensor& operand) { return operand.is_same(result.toTensor()); });
    result =
        same == operands.end() ? result.toTensor().clone() : bound.tensors[same - operands.begin()];
  }
  return results;
}

void Interpreter::Run(const Node& node, BoundNode& bound) {
  v1::Call& call = bound.call;
  // The job's tensor may have strides that allow a view where this one's do not.
  const OperatorName name(node.op());
  if (name.space == "aten" && IsOneOf(name.base, {"view", "_unsafe_view"}) &&
      name.overload.empty() && call.arguments_size() == 2) {
    call.mutable_op()->mutable_name()->set_text("aten::reshape");
    call.mutable_arguments(1)->mutable_name()->set_text("shape");
  }
  const Kernel kernel = KernelFor(call);
  Results results;
  if (mode_ == Mode::kAsInTheJob) {
    Tensors operands = bound.tensors;
    operands.resize(call.tensors_size());
    results = Invoke(kernel, call, std::move(operands), {}).results;
  } else {
    // A number from which a size is worked out must stay as it is.
    for (v1::Argument& argument : *call.mutable_arguments()) {
      if (!bound.tensors.empty() && OperatorHasTag(node.op(), at::Tag::pointwise)) {
        IntermediateNoise::MoveConstant(*argument.mutable_value());
      }
    }
    results = RunWide(node, bound, kernel);
  }
  const bool view = OperatorIsView(node.op());
  for (int i = 0; i < node.results_size(); ++i) {
    const Node::Result& result = node.results(i);
    c10::IValue value = result.index() < results.size() ? results[result.index()] : c10::IValue();
    if (value.isSymInt()) value = value.toSymInt().expect_int();
    const v1::DType dtype = result.dtype();
    if (value.isTensor() && value.toTensor().defined() && dtype != v1::DTYPE_UNSPECIFIED) {
      const at::Tensor& tensor = value.toTensor();
      Describe(tensor, dtype, *call.mutable_tensors(static_cast<int>(call.results(i).tensor())));
      if (mode_ == Mode::kAsInTheJob) {
        // A formula gives float64.
        if (tensor.scalar_type() == at::kDouble) value = tensor.to(ToScalarType(dtype));
      } else if (!view && Info(dtype).floating() && Info(dtype).size == 1) {
        // Nothing drops a rounding to 8 bits.
        tensor.copy_(tensor.to(ToScalarType(dtype)));
      }
    }
    Set(result.value(), std::move(value), dtype);
  }
  if (mode_ == Mode::kAsInTheJob || view || !IntermediateNoise::Present() ||
      (HasOneDType(call) && !bound.tensors.empty() && Traits(call).exact)) {
    return;
  }
  const auto may_round = [this](uint32_t number) {
    const auto& [value, dtype] = values_[number];
    if (value.isTensor() && IsNarrow(dtype) && Info(dtype).size > 1) {
      IntermediateNoise::MayRound(value.toTensor(), Info(dtype).unit_roundoff());
    }
  };
  for (const Node::Result& result : node.results()) {
    const auto is_it = [&](uint32_t written) {
      return Get(written).isAliasOf(Get(result.value()));
    };
    if (std::ranges::none_of(node.written(), is_it)) may_round(result.value());
  }
  std::ranges::for_each(node.written(), may_round);
}

Results Interpreter::RunAll(const v1::Program& program, const std::vector<c10::IValue>& inputs,
                            const std::vector<v1::DType>& dtypes) {
  for (uint32_t i = 0; i < program.inputs(); ++i) Set(i, inputs.at(i), dtypes.at(i));
  const std::vector<int> last_use = LastUses(program);
  for (int i = 0; i < program.nodes_size(); ++i) {
    const Node& node = program.nodes(i);
    BoundNode bound = Bind(node);
    Run(node, bound);
    ForEachOperand(node, [&](uint32_t value) {
      if (last_use[value] == i) Drop(value);
    });
  }
  Results outputs;
  for (const v1::Value& output : program.outputs()) {
    outputs.push_back(output.has_tensor() ? Get(output.tensor()) : c10::IValue());
  }
  return outputs;
}

}  // namespace probe
