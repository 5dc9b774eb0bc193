#include "comparator/judge/program/walk.h"

#include <deque>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "comparator/judge/call_verdict.h"
#include "comparator/judge/program/cuts.h"
#include "comparator/judge/program/input_layout.h"
#include "comparator/judge/program/loading.h"

namespace probe {
namespace {

c10::IValue NumberOf(const v1::Value& value) {
  if (value.has_integer()) return value.integer();
  if (value.has_boolean()) return value.boolean();
  return value.has_real() ? c10::IValue(value.real()) : c10::IValue();
}

v1::Value ValueNumbered(uint32_t value) {
  v1::Value numbered;
  numbered.set_tensor(value);
  return numbered;
}

class Walk {
 public:
  Walk(const v1::Part& part, const Recording& recording, const ContentReader& read,
       const JudgeOptions& judge_options, const v1::Policy::Rule& rule, const WalkOptions& options)
      : part_(part),
        recording_(recording),
        options_(options),
        program_(LoadProgram(part, recording)),
        last_use_(LastUses(*program_)),
        next_value_(last_use_.size()),
        exact_(recording.call(), judge_options.extensions, Interpreter::Mode::kWide),
        cuts_(recording, part),
        checker_(recording, read, dataflow_, judge_options, rule, options.checker) {
    if (options.with_eager) {
      eager_.emplace(recording.call(), judge_options.extensions, Interpreter::Mode::kAsInTheJob);
    }
  }

  Walked Run() {
    DeclareInputs();
    for (int i = 0; i < program_->nodes_size() && !checker_.failed(); ++i) {
      const Node& node = program_->nodes(i);
      ForEachOperand(node, [this](uint32_t value) { LoadInput(value); });
      Visit(node);
      const auto drop = [&](uint32_t value) {
        if (last_use_[value] == i) Drop(value);
      };
      ForEachOperand(node, drop);
      for (const Node::Result& result : node.results()) drop(result.value());
    }
    for (int i = 0; i < program_->outputs_size() && !checker_.failed(); ++i) CheckOutput(i);
    return {checker_.Finish(), cuts_.passed_over()};
  }

 private:
  const v1::Value& Input(size_t number) const {
    return part_.arguments(static_cast<int>(number) + 1).value();
  }
  const v1::Tensor& RecordOf(const v1::Value& value) const {
    return recording_.call().tensors(static_cast<int>(value.tensor()));
  }
  const CannotJudge* Because(CannotJudge why) { return &reasons_.emplace_back(std::move(why)); }

  // Inputs are read when they are first used.
  void DeclareInputs() {
    const size_t count = program_->inputs();
    written_.resize(count);
    for (const uint32_t input : program_->written_inputs()) written_[input] = true;
    for (size_t i = 0; i < count; ++i) {
      const bool readable = Input(i).has_tensor() && !RecordOf(Input(i)).has_unreadable();
      records_.push_back(readable ? &RecordOf(Input(i)) : nullptr);
      unloaded_.push_back({i});
      dataflow_.AddLeaf(i, Input(i));
    }
    for (const std::vector<size_t>& group : OverlappingInputs(records_, written_)) {
      for (const size_t i : group) {
        unloaded_[i] = group;
        dataflow_.AddLeaf(i, Input(i), group.front());
      }
    }
  }

  void LoadInput(uint32_t value) {
    if (value >= unloaded_.size() || unloaded_[value].empty()) return;
    const std::vector<size_t> group = unloaded_[value];
    for (const size_t i : group) unloaded_[i].clear();
    if (records_[value] == nullptr) {
      Set(value, NumberOf(Input(value)), v1::DTYPE_UNSPECIFIED);
      if (Input(value).has_tensor()) {
        const std::string& kind = RecordOf(Input(value)).unreadable().text();
        MarkUnknown(value,
                    Because({v1::SKIP_UNSUPPORTED, "probe cannot read " + kind + " tensors"}));
      }
      return;
    }
    std::vector<const v1::Tensor*> records;
    std::vector<bool> written;
    std::vector<c10::IValue> inputs;
    for (const size_t i : group) {
      records.push_back(records_[i]);
      written.push_back(written_[i]);
      inputs.emplace_back(recording_.Take(Input(i).tensor()));
    }
    const auto give = [&](Interpreter& interpreter, bool wide) {
      std::vector<c10::IValue> own = inputs;
      ArrangeInputs(records, written, wide, own);
      for (size_t i = 0; i < group.size(); ++i)
        interpreter.Set(group[i], own[i], records[i]->dtype());
    };
    give(exact_, /*wide=*/true);
    if (eager_) give(*eager_, /*wide=*/false);
  }

  void Set(uint32_t value, const c10::IValue& to, v1::DType dtype) {
    if (eager_) eager_->Set(value, to, dtype);
    if (!to.isTensor() || !to.toTensor().defined()) return exact_.Set(value, to, dtype);
    const at::Tensor& tensor = to.toTensor();
    exact_.Set(value, tensor.to(Widest(tensor.scalar_type()), false, /*copy=*/true), dtype);
  }

  void Drop(uint32_t value) {
    exact_.Drop(value);
    if (eager_) eager_->Drop(value);
  }

  void MarkUnknown(uint32_t value, const CannotJudge* why) {
    Set(value, at::Tensor(), exact_.DTypeInJob(value));
    dataflow_.MarkUnknown(value, why);
  }

  // Takes a value from the record. `recorded` must outlive this.
  void SetLeaf(uint32_t value, const v1::Value& recorded) {
    dataflow_.AddLeaf(value, recorded);
    if (!recorded.has_tensor()) return Set(value, NumberOf(recorded), v1::DTYPE_UNSPECIFIED);
    const v1::Tensor& record = RecordOf(recorded);
    Set(value, record.has_unreadable() ? at::Tensor() : recording_.Take(recorded.tensor()),
        record.dtype());
    if (record.has_unreadable()) {
      MarkUnknown(value,
                  Because({v1::SKIP_UNSUPPORTED, "a result of one of its calls is unreadable"}));
    }
  }

  // Gives the first reason why one of the node's operands is unknown, or null.
  const CannotJudge* Bind(const Node& node, BoundNode& bound) {
    const CannotJudge* unknown = nullptr;
    ForEachOperand(node, [&](uint32_t value) {
      const CannotJudge* why = dataflow_.WhyUnknown(value);
      if (why == nullptr) return;
      MarkUnknown(value, why);  // It may be a view of what has become unknown since.
      if (unknown == nullptr || unknown->skip == v1::SKIP_RANDOM) unknown = why;
    });
    bound = exact_.Bind(node);
    return unknown;
  }

  void Visit(const Node& node) {
    using enum WalkOptions::Cutting;
    BoundNode bound;
    const CannotJudge* unknown = Bind(node, bound);
    if (options_.cutting != kWhereNeeded) {
      if (const auto cut = cuts_.Find(bound, options_.cutting == kLoosely))
        return CutAt(node, *cut);
    }
    if (unknown == nullptr) unknown = Compute(node, bound);
    if (unknown == nullptr) return;
    if (const auto cut = cuts_.Find(bound, /*loosely=*/true)) return CutAt(node, *cut);
    GiveUp(node, unknown);
  }

  // Gives the reason why it could not be computed, or null.
  const CannotJudge* Compute(const Node& node, BoundNode& bound) {
    const std::optional<v1::Verdict> skip = SkipOnError([&] {
      RequireSameMeaning(node, bound);
      exact_.Run(node, bound);
    });
    if (skip) return Because({skip->skip(), skip->reason()});
    dataflow_.AddStep(node, bound, exact_);
    if (eager_ && SkipOnError([&] {
          BoundNode own = eager_->Bind(node);
          eager_->Run(node, own);
        })) {
      eager_.reset();
    }
    return nullptr;
  }

  // Throws CannotJudge if the operator could mean something else here than in the job.
  void RequireSameMeaning(const Node& node, const BoundNode& bound) const {
    const OperatorName name(node.op());
    if (name.space == "prims" && name.base.starts_with("inductor_rand") &&
        recording_.device_type() != "cpu") {
      throw CannotJudge{v1::SKIP_RANDOM, "probe can repeat Inductor's random draws only for a CPU"};
    }
    if (!name.base.starts_with("as_strided") || bound.tensors.empty()) return;
    const v1::Value* leaf = dataflow_.LeafUnder(bound.values[0]);
    const v1::Tensor* record = leaf != nullptr && leaf->has_tensor() ? &RecordOf(*leaf) : nullptr;
    if (record != nullptr ? record->storage_offset() != 0 || !Layout::Of(*record).IsDense()
                          : !bound.tensors[0].is_contiguous()) {
      throw CannotJudge{v1::SKIP_UNSUPPORTED, "as_strided depends on memory that was not recorded"};
    }
  }

  void GiveUp(const Node& node, const CannotJudge* why) {
    for (const uint32_t value : node.written()) MarkUnknown(value, why);
    for (const Node::Result& result : node.results()) {
      // What the graph returns has been recorded, as a dropout mask is for the backward pass.
      const auto& outputs = program_->outputs();
      const auto output = std::ranges::find_if(outputs, [&](const v1::Value& each) {
        return each.has_tensor() && each.tensor() == result.value();
      });
      if (output != outputs.end() && why->skip == v1::SKIP_RANDOM &&
          part_.kind() == v1::Part::KIND_INDUCTOR_GRAPH) {
        checker_.AddUnchecked(*why);
        SetLeaf(result.value(), part_.results(static_cast<int>(output - outputs.begin())).value());
        continue;
      }
      dataflow_.AddLeaf(result.value(), v1::Value::default_instance());
      Set(result.value(), at::Tensor(), result.dtype());
      dataflow_.MarkUnknown(result.value(), why);
    }
  }

  // Runs a node that the program does not have, in the place of `like`.
  void Emit(const Node& like, std::string_view op,
            std::initializer_list<std::pair<const char*, v1::Value>> arguments,
            std::optional<uint32_t> result, std::optional<uint32_t> written = {}) {
    Node& node = emitted_.emplace_back();
    node.set_op(op);
    node.set_source(like.source());
    node.set_module(like.module());
    for (const auto& [name, value] : arguments) {
      v1::Argument& argument = *node.add_arguments();
      argument.mutable_name()->set_text(name);
      *argument.mutable_value() = value;
    }
    if (written) node.add_written(*written);
    if (result) {
      node.add_results()->set_value(*result);
      node.mutable_results(0)->set_dtype(exact_.DTypeInJob(arguments.begin()->second.tensor()));
    }
    BoundNode bound;
    const CannotJudge* unknown = Bind(node, bound);
    if (unknown == nullptr) unknown = Compute(node, bound);
    if (unknown != nullptr) GiveUp(node, unknown);
  }

  std::string KernelThatFeeds(const Cut& cut, const Cut::Operand& operand) const {
    const std::string op = OperatorInAnyForm(cut.call->name().text());
    int ordinal = 0;
    for (const v1::Program::Feed& feed : program_->feeds()) {
      if (StemOf(feed.op()) != StemOf(op) || ordinal++ != cut.ordinal) continue;
      return operand.index < feed.kernels_size() ? feed.kernels(operand.index) : "";
    }
    return "";
  }

  void CutAt(const Node& node, const Cut& cut) {
    // The forward call has had its own verdict.
    for (const Cut::Operand& operand : cut.operands) {
      if (cut.call->earlier() != part_.earlier() || options_.checker.whole) break;
      Judge({.value = operand.value,
             .recorded = ValueNumbered(operand.position),
             .name = absl::StrCat("the operand ", operand.name, " of ",
                                  OperatorName(cut.call->name().text()).base, ".", cut.ordinal),
             .kernel = KernelThatFeeds(cut, operand)});
    }
    std::vector<const v1::Value*> returned;
    absl::flat_hash_map<std::string_view, std::vector<const v1::Value*>> written;
    for (const v1::Argument& result : cut.call->results()) {
      Flatten(result.value(), result.has_name() ? written[result.name().text()] : returned);
    }
    // One of the two may be the other's form in place, which writes its first argument.
    const std::string_view first =
        node.arguments().empty() ? "" : std::string_view(node.arguments(0).name().text());
    if (returned.empty()) returned = written[first];
    absl::flat_hash_map<uint32_t, uint32_t> written_at;  // From a position to the value.
    for (const v1::Argument& argument : node.arguments()) {
      const std::vector<const v1::Value*>& named = written[argument.name().text()];
      const std::vector<const v1::Value*>& now = named.empty() ? returned : named;
      size_t item = 0;
      ForEachTensor(argument.value(), [&](uint32_t value) {
        const size_t own = item++;
        if (std::ranges::count(node.written(), value) == 0 || own >= now.size()) return;
        SetLeaf(next_value_, *now[own]);
        const uint32_t source = next_value_++;
        Emit(node, "aten::copy_", {{"self", ValueNumbered(value)}, {"src", ValueNumbered(source)}},
             {}, value);
        Drop(source);
        written_at[now[own]->tensor()] = value;
      });
    }
    for (const Node::Result& result : node.results()) {
      const v1::Value& recorded = result.index() < returned.size() ? *returned[result.index()]
                                                                   : v1::Value::default_instance();
      if (recorded.has_tensor() && written_at.contains(recorded.tensor())) {
        Emit(node, "aten::alias", {{"self", ValueNumbered(written_at[recorded.tensor()])}},
             result.value());
      } else if (cut.bias && recorded.has_tensor()) {
        AddBias(node, recorded, *cut.bias, result.value());
      } else {
        SetLeaf(result.value(), recorded);
      }
    }
  }

  void AddBias(const Node& node, const v1::Value& unbiased, uint32_t bias, uint32_t result) {
    const uint32_t product = next_value_++;
    SetLeaf(product, unbiased);
    if (node.op() == "aten::convolution") {
      v1::Value shape;
      for (int d = 1; d < RecordOf(unbiased).shape_size(); ++d) {
        shape.mutable_list()->add_items()->set_integer(d == 1 ? -1 : 1);
      }
      Emit(node, "aten::reshape", {{"self", ValueNumbered(bias)}, {"shape", shape}}, next_value_);
      bias = next_value_++;
    }
    Emit(node, "aten::add.Tensor",
         {{"self", ValueNumbered(product)}, {"other", ValueNumbered(bias)}}, result);
    Drop(product);
  }

  // The job has a tensor where the program has none.
  void JudgeUnexpected(const Check& check) {
    const v1::Statistics& found = RecordOf(check.recorded).statistics();
    if (!options_.checker.gradients) {
      checker_.AddUnchecked({v1::SKIP_UNSUPPORTED, "the graph has no tensor for " + check.name});
    } else if (found.sum_of_squares() > 0 || found.nan_count() > 0) {
      checker_.AddFailure(check, v1::CAUSE_WRONG_DERIVATIVE,
                          "it is not zero, although no output depends on that input");
    }
  }

  void Judge(Check check) {
    if (const CannotJudge* why = dataflow_.WhyUnknown(check.value))
      return checker_.AddUnchecked(*why);
    const c10::IValue& exact = exact_.Get(check.value);
    const bool wanted = exact.isTensor() && exact.toTensor().defined();
    if (!wanted && check.recorded.has_tensor()) return JudgeUnexpected(check);
    if (!wanted) {
      if (exact.isInt() && check.recorded.has_integer() &&
          exact.toInt() != check.recorded.integer()) {
        checker_.AddFailure(
            check, v1::CAUSE_WRONG_SHAPE,
            absl::StrCat("it is ", check.recorded.integer(), ", not ", exact.toInt()));
      }
      return;
    }
    if (!check.recorded.has_tensor()) {
      if (IsNone(check.recorded) && exact.toTensor().any().item<bool>()) {
        checker_.AddFailure(
            check, options_.checker.gradients ? v1::CAUSE_MISSING_GRADIENT : v1::CAUSE_WRONG_SHAPE,
            "it is missing");
      }
      return;
    }
    if (const v1::Tensor& record = RecordOf(check.recorded); record.has_unreadable()) {
      return checker_.AddUnchecked(
          {v1::SKIP_UNSUPPORTED, "probe cannot read " + record.unreadable().text() + " tensors"});
    }
    const v1::DType dtype = RecordOf(check.recorded).dtype(), due = exact_.DTypeInJob(check.value);
    if (dtype != due && due != v1::DTYPE_UNSPECIFIED) {
      return checker_.AddFailure(
          check, v1::CAUSE_WRONG_SHAPE,
          absl::StrCat("it is ", Info(dtype).name, " where the graph gives ", Info(due).name));
    }
    const bool has_eager = eager_ && eager_->Get(check.value).isTensor();
    const at::Tensor eager = has_eager ? eager_->Get(check.value).toTensor() : at::Tensor();
    checker_.Add(std::move(check), exact.toTensor(), eager);
  }

  void CheckOutput(int index) {
    const v1::Value& output = program_->outputs(index);
    const v1::Argument& recorded = part_.results(index);
    std::string name = recorded.value().has_tensor() ? UserName(RecordOf(recorded.value())) : "";
    if (name.empty()) name = recorded.name().text();
    Check check{
        .value = output.tensor(),
        .recorded = recorded.value(),
        .name = name.empty() ? absl::StrCat("output ", index) : name,
        .kernel = index < program_->output_kernels_size() ? program_->output_kernels(index) : ""};
    if (!output.has_tensor()) {
      if (!recorded.value().has_tensor()) return;
      SetLeaf(check.value = next_value_++, v1::Value::default_instance());
      return JudgeUnexpected(check);
    }
    const uint32_t value = output.tensor();
    const bool input = value < program_->inputs();
    // An input that is only passed on is the very tensor that was read.
    if (input && !written_[value] && recorded.value().has_tensor() && Input(value).has_tensor() &&
        recorded.value().tensor() == Input(value).tensor()) {
      return;
    }
    LoadInput(value);
    Judge(std::move(check));
  }

  const v1::Part& part_;
  const Recording& recording_;
  const WalkOptions& options_;
  const std::shared_ptr<const v1::Program> program_;
  const std::vector<int> last_use_;
  uint32_t next_value_;  // For those of emitted nodes.

  // By input.
  std::vector<const v1::Tensor*> records_;
  std::vector<bool> written_;
  std::vector<std::vector<size_t>> unloaded_;  // The inputs that are loaded along with it.

  std::deque<Node> emitted_;
  std::deque<CannotJudge> reasons_;
  Interpreter exact_;
  std::optional<Interpreter> eager_;
  Dataflow dataflow_;
  Cuts cuts_;
  ProgramChecker checker_;
};

}  // namespace

Walked WalkProgram(const v1::Part& part, const Recording& recording, const ContentReader& read,
                   const JudgeOptions& judge_options, const v1::Policy::Rule& rule,
                   const WalkOptions& options) {
  return Walk(part, recording, read, judge_options, rule, options).Run();
}

}  // namespace probe
