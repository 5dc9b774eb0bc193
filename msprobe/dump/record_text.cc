#include "msprobe/dump/record_text.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/record/group_ranks.h"

namespace probe {
namespace {

// Writes the values as an array, with files named after `part`.
void WriteList(std::string_view part, std::ranges::range auto&& values, LeafWriter& leaves,
               JsonText& out) {
  leaves.Enter(std::string(part));
  out.Open('[');
  for (int position = 0; const v1::Value& value : values) {
    leaves.Enter(absl::StrCat(position++));
    leaves.Write(value, out);
    leaves.Leave();
  }
  out.Close(']');
  leaves.Leave();
}

void WriteNamed(std::string_view part,
                const google::protobuf::RepeatedPtrField<v1::Argument>& arguments,
                LeafWriter& leaves, JsonText& out) {
  leaves.Enter(std::string(part));
  out.Open('{');
  for (const v1::Argument& argument : arguments) {
    if (!argument.has_name()) continue;
    leaves.Enter(argument.name().text());
    leaves.Write(argument.value(), out.Key(argument.name().text()));
    leaves.Leave();
  }
  out.Close('}');
  leaves.Leave();
}

void WriteInputs(const v1::Call& call, LeafWriter& leaves, JsonText& out) {
  const auto listed = [&](const v1::Argument& a) { return call.gradient() || !a.has_name(); };
  WriteList(
      "input",
      call.arguments() | std::views::filter(listed) | std::views::transform(&v1::Argument::value),
      leaves, out.Key(call.gradient() ? "input" : "input_args"));
  if (!call.gradient()) WriteNamed("kwargs", call.arguments(), leaves, out.Key("input_kwargs"));
}

void WriteOutput(const v1::Call& call, LeafWriter& leaves, JsonText& out) {
  out.Key("output");
  const bool is_operator =
      call.kind() == v1::Call::KIND_OPERATOR || call.kind() == v1::Call::KIND_NESTED_OPERATOR;
  if (is_operator && (call.has_collective() || call.results().empty())) {
    std::vector<v1::Value> written(call.writes_size());
    for (int i = 0; i < call.writes_size(); ++i) written[i].set_tensor(call.writes(i).after());
    return WriteList("output", written, leaves, out);
  }
  if (call.results_size() == 1 && call.results(0).has_named_tuple()) {
    return WriteNamed("output", call.results(0).named_tuple().items(), leaves, out);
  }
  WriteList("output", call.results(), leaves, out);
}

void WriteCollective(const v1::Collective& collective, JsonText& out) {
  out.Open('{');
  out.Key("group").String(collective.group().text());
  out.Key("group_ranks").Open('[');
  for (const uint32_t rank : GroupRanks(collective)) out.Integer(rank);
  out.Close(']');
  out.Key("peer");
  collective.has_peer() ? out.Integer(collective.peer()) : out.Null();
  out.Key("sequence").Integer(collective.sequence());
  out.Close('}');
}

}  // namespace

std::string RecordText(const v1::Call& call, LeafWriter& leaves) {
  const bool module = call.kind() == v1::Call::KIND_MODULE;
  const bool recompute = call.phase() == v1::PHASE_RECOMPUTE;
  JsonText out(kRecordDepth);
  out.Open('{');
  if (!call.omits_arguments()) WriteInputs(call, leaves, out);
  if (!call.gradient() && !module) out.Key("is_recompute").Boolean(recompute);
  if (!call.omits_results() && !call.raised()) WriteOutput(call, leaves, out);
  if (!call.gradient() && module) {
    if (!call.omits_arguments()) {
      WriteNamed("parameters", call.parameters(), leaves, out.Key("parameters"));
    }
    out.Key("is_recompute").Boolean(recompute);
  }
  if (call.has_collective()) WriteCollective(call.collective(), out.Key("collective"));
  out.Close('}');
  return out.Take();
}

MergedRecord::Node& MergedRecord::Node::Child(char container, std::string_view name,
                                              size_t likely_position) {
  bracket = container;
  if (likely_position < children.size() && children[likely_position].key == name) {
    return children[likely_position];
  }
  const bool appended = container == '[' && likely_position == children.size();
  const auto found = appended ? children.end() : std::ranges::find(children, name, &Node::key);
  return found != children.end() ? *found : children.emplace_back(Node{.key = std::string(name)});
}

void MergedRecord::Node::Merge(const v1::Value& value, uint64_t from, int depth,
                               LeafWriter& leaves) {
  const auto merge = [&](const std::string& name, int position, const v1::Value& item) {
    leaves.Enter(name);
    Child(bracket, name, position).Merge(item, from, depth + 1, leaves);
    leaves.Leave();
  };
  if (value.has_list()) {
    bracket = '[';
    for (int i = 0; i < value.list().items_size(); ++i) {
      merge(absl::StrCat(i), i, value.list().items(i));
    }
  } else if (value.has_dict() || value.has_named_tuple()) {
    bracket = '{';
    const auto& fields = (value.has_dict() ? value.dict() : value.named_tuple()).items();
    for (int i = 0; i < fields.size(); ++i) merge(fields[i].name().text(), i, fields[i].value());
  } else if (value.kind_case() != v1::Value::KIND_NOT_SET && from > sequence) {
    JsonText out(depth);
    leaves.Write(value, out);
    if (!leaves.status().ok()) return;
    text = out.Take();
    sequence = from;
  }
}

void MergedRecord::Node::Write(JsonText& out) const {
  if (bracket == 0) return out.Raw(text);
  out.Open(bracket);
  for (const Node& child : children) child.Write(bracket == '{' ? out.Key(child.key) : out);
  out.Close(bracket == '{' ? '}' : ']');
}

void MergedRecord::Add(const v1::Call& call, LeafWriter& leaves) {
  if (call.kind() == v1::Call::KIND_SAVED) {
    if (!call.results().empty())
      root_.Merge(call.results(0), call.sequence(), kRecordDepth, leaves);
    return;
  }
  root_.bracket = '{';
  for (size_t position = 0; const v1::Argument& parameter : call.parameters()) {
    leaves.Enter(parameter.name().text());
    root_.Child('{', parameter.name().text(), position++)
        .Child('[', "0", 0)
        .Merge(parameter.value(), call.sequence(), kRecordDepth + 2, leaves);
    leaves.Leave();
  }
}

std::string MergedRecord::Text() const {
  JsonText out(kRecordDepth);
  root_.Write(out);
  return out.Take();
}

}  // namespace probe
