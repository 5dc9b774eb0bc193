#include "comparator/judge/program/dataflow.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "common/operators/value_roles.h"

namespace probe {
namespace {

void Renumber(v1::Value& value, const std::map<uint32_t, uint32_t>& numbers) {
  if (value.has_tensor()) value.set_tensor(numbers.at(value.tensor()));
  if (!value.has_list()) return;
  for (v1::Value& item : *value.mutable_list()->mutable_items()) Renumber(item, numbers);
}

}  // namespace

void Dataflow::Define(uint32_t number, const Value& value) {
  values_.resize(std::max<size_t>(values_.size(), number + 1));
  values_[number] = value;
}

void Dataflow::AddLeaf(uint32_t value, const v1::Value& recorded, std::optional<uint32_t> beside) {
  if (!beside) groups_.push_back({.recorded = &recorded});
  Define(value,
         {.group = beside ? values_[*beside].group : groups_.size() - 1, .recorded = &recorded});
}

void Dataflow::MarkUnknown(uint32_t value, const CannotJudge* why) {
  groups_[values_.at(value).group].unknown = why;
}

void Dataflow::AddNeeds(uint32_t value, std::vector<int>& needs) const {
  for (const int step : {values_[value].maker, GroupOf(value).last_writer}) {
    if (step >= 0) needs.push_back(step);
  }
}

void Dataflow::AddStep(const Node& node, const BoundNode& bound, const Interpreter& interpreter) {
  const int number = static_cast<int>(steps_.size());
  Step& step = steps_.emplace_back(&node);
  const Traits traits(bound.call);
  const bool view = OperatorIsView(node.op());
  const bool converts = OnlyConverts(bound);
  const bool moves =
      !converts && (view || traits.exact || ValueRoleOf(node.op()) == ValueRole::kAllocates);
  Group made;
  made.chain.may_stay_finite = ValueRoleOf(node.op()) == ValueRole::kAllocates;
  ForEachOperand(node, [&](uint32_t value) {
    AddNeeds(value, step.needs);
    made.chain.Join(GroupOf(value).chain);
    made.converted = Narrower(made.converted, GroupOf(value).converted);
  });
  v1::DType own = v1::DTYPE_UNSPECIFIED;  // The narrowest floating type that the node gives.
  const auto give = [&](uint32_t value) {
    const v1::DType dtype = interpreter.DTypeInJob(value);
    if (Info(dtype).floating()) own = Narrower(own, dtype);
  };
  for (const Node::Result& result : node.results()) give(result.value());
  std::ranges::for_each(node.written(), give);
  const bool floating = own != v1::DTYPE_UNSPECIFIED;
  if ((!moves || !floating) && made.converted != v1::DTYPE_FLOAT64) {
    made.chain.Join(
        {.narrowest = std::exchange(made.converted, v1::DTYPE_FLOAT64), .exact = false});
  }
  if (floating && (converts || (moves && !view && bound.tensors.empty()))) {
    made.converted = own;  // A constant is converted too.
  } else if (floating && !moves) {
    // One operation rounds once, and so only as a conversion does.
    const bool once = traits.arithmetic || (traits.accumulates && !traits.staged && !traits.matmul);
    const bool narrow = Narrower(own, v1::DTYPE_FLOAT32) == own && own != v1::DTYPE_FLOAT32;
    if (once && narrow) made.converted = std::exchange(own, v1::DTYPE_FLOAT32);
    made.chain.Join({.narrowest = own,
                     .reduction_length = traits.reduction_length,
                     .exact = false,
                     .matmul = traits.matmul,
                     .convolution = traits.convolution,
                     .scatters_sums = traits.facts.Has(Fact::kScattersSums)});
  }
  for (const uint32_t value : node.written()) {
    Group& group = groups_[values_[value].group];
    group.chain = made.chain;
    group.converted = made.converted;
    group.last_writer = number;
  }
  for (const Node::Result& result : node.results()) {
    const c10::IValue& value = interpreter.Get(result.value());
    const auto shared = std::ranges::find_if(bound.tensors, [&](const at::Tensor& operand) {
      return value.isTensor() && value.toTensor().defined() &&
             operand.is_alias_of(value.toTensor());
    });
    if (shared == bound.tensors.end()) groups_.push_back(made);
    Define(result.value(),
           {.group = shared == bound.tensors.end()
                         ? groups_.size() - 1
                         : values_[bound.values[shared - bound.tensors.begin()]].group,
            .maker = number});
  }
}

void Dataflow::Stamp(Check& check) const {
  check.chain = GroupOf(check.value).chain;
  check.moment = static_cast<int>(steps_.size());
  AddNeeds(check.value, check.needs);
}

// In the order in which they ran.
std::vector<int> Dataflow::StepsBehind(std::vector<int> needs) const {
  std::set<int> found;
  while (!needs.empty()) {
    const int step = needs.back();
    needs.pop_back();
    if (found.insert(step).second) {
      needs.insert(needs.end(), steps_[step].needs.begin(), steps_[step].needs.end());
    }
  }
  return {found.begin(), found.end()};
}

std::vector<const Node*> Dataflow::NodesBehind(const Check& check) const {
  std::vector<const Node*> nodes;
  for (const int step : StepsBehind(check.needs)) {
    if (!OperatorIsView(steps_[step].node->op())) nodes.push_back(steps_[step].node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

Piece Dataflow::Extract(const v1::Call& region, const std::vector<Check>& checks) const {
  std::vector<int> needs;
  for (const Check& check : checks)
    needs.insert(needs.end(), check.needs.begin(), check.needs.end());
  const std::vector<int> steps = StepsBehind(std::move(needs));

  Piece piece(region);
  v1::Program& program = piece.program();
  std::map<uint32_t, uint32_t> numbers;
  std::map<size_t, int> last_write;  // By group.
  const auto use = [&](uint32_t value) {
    if (values_[value].recorded != nullptr) numbers.emplace(value, 0);
  };
  for (const int step : steps) {
    ForEachOperand(*steps_[step].node, use);
    for (const uint32_t value : steps_[step].node->written())
      last_write[values_[value].group] = step;
  }
  for (const Check& check : checks) use(check.value);
  for (auto& [value, number] : numbers) {
    number = piece.AddInput(*values_[value].recorded, values_[value].group + 1);
    if (last_write.contains(values_[value].group)) program.add_written_inputs(number);
  }

  uint32_t next = program.inputs();
  std::vector<std::optional<uint32_t>> copies(checks.size());
  for (const int step : steps) {
    // A check is of the value as it was then, and a later step may write to it.
    for (size_t i = 0; i < checks.size(); ++i) {
      const auto write = last_write.find(values_[checks[i].value].group);
      if (copies[i] || checks[i].moment > step || write == last_write.end() ||
          write->second < checks[i].moment) {
        continue;
      }
      Node& copy = *program.add_nodes();
      copy.set_op("aten::clone");
      copy.add_arguments()->mutable_name()->set_text("self");
      copy.mutable_arguments(0)->mutable_value()->set_tensor(numbers.at(checks[i].value));
      copy.add_results()->set_value(copies[i].emplace(next++));
      copy.mutable_results(0)->set_dtype(
          region.tensors(static_cast<int>(checks[i].recorded.tensor())).dtype());
    }
    Node& node = *program.add_nodes() = *steps_[step].node;
    for (v1::Argument& argument : *node.mutable_arguments()) {
      Renumber(*argument.mutable_value(), numbers);
    }
    for (uint32_t& value : *node.mutable_written()) value = numbers.at(value);
    for (Node::Result& result : *node.mutable_results()) {
      const uint32_t before = result.value();
      result.set_value(numbers[before] = next++);
    }
  }
  for (size_t i = 0; i < checks.size(); ++i) {
    program.add_outputs()->set_tensor(copies[i] ? *copies[i] : numbers.at(checks[i].value));
    piece.AddResult(checks[i].recorded);
  }
  return piece;
}

}  // namespace probe
