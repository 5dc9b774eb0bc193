#include "msprobe/dump/record_reader.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/record/record_names.h"
#include "msprobe/dump/leaf_reader.h"

namespace probe {
namespace {

void ReadCollective(const Json& json, v1::Collective& collective) {
  collective.mutable_group()->set_text(TextOf(Member(json, "group")));
  std::string& ranks = *collective.mutable_ranks()->mutable_text();
  for (const Json& rank : Member(json, "group_ranks")) {
    if (!rank.is_number_unsigned()) continue;
    absl::StrAppend(&ranks, ranks.empty() ? "" : ",", rank.get<uint64_t>());
  }
  if (const Json& peer = Member(json, "peer"); peer.is_number_unsigned()) collective.set_peer(peer);
  if (const Json& sequence = Member(json, "sequence"); sequence.is_number_unsigned()) {
    collective.set_sequence(sequence);
  }
}

absl::Status ReadCall(const Json& entry, v1::Call& call, LeafReader& leaves) {
  const Json& inputs = Member(entry, call.gradient() ? "input" : "input_args");
  const Json& keywords = Member(entry, "input_kwargs");
  const Json& parameters = Member(entry, "parameters");
  const Json& output = Member(entry, "output");
  if (!(inputs.is_null() || inputs.is_array()) || !(keywords.is_null() || keywords.is_object()) ||
      !(parameters.is_null() || parameters.is_object()) ||
      !(output.is_null() || output.is_structured())) {
    return absl::InvalidArgumentError("its inputs or its output are not the lists they should be");
  }
  call.set_omits_arguments(inputs.is_null());
  call.set_omits_results(output.is_null());
  for (const Json& input : inputs) leaves.Read(input, *call.add_arguments()->mutable_value());
  leaves.ReadFields(keywords, *call.mutable_arguments());
  leaves.ReadFields(parameters, *call.mutable_parameters());
  if (output.is_object()) {
    v1::Value& result = *call.add_results();
    leaves.Read(output, result);
    if (result.has_dict()) *result.mutable_named_tuple() = v1::Value::Fields(result.dict());
  } else {
    for (const Json& result : output) leaves.Read(result, *call.add_results());
  }
  if (Member(entry, "is_recompute") == true) call.set_phase(v1::PHASE_RECOMPUTE);
  if (const Json& collective = Member(entry, "collective"); collective.is_object()) {
    ReadCollective(collective, *call.mutable_collective());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DumpRecord> RecordNamed(std::string_view name) {
  DumpRecord record{.name = std::string(name)};
  if (ParseRecordName(name, record.call)) return record;
  return absl::InvalidArgumentError("msprobe gives no record a name of that form");
}

absl::Status ReadValues(const Json& entry, DumpRecord& record) {
  v1::Call& call = record.call;
  LeafReader leaves(call, record.files);
  if (call.kind() == v1::Call::KIND_SAVED) {
    leaves.Read(entry, *call.add_results());
  } else if (!entry.is_object()) {
    return absl::InvalidArgumentError("it is not a JSON object");
  } else if (call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS) {
    for (const auto& [name, value] : entry.get_ref<const Json::object_t&>()) {
      v1::Argument& parameter = *call.add_parameters();
      parameter.mutable_name()->set_text(name);
      leaves.Read(value.is_array() && value.size() == 1 ? value[0] : value,
                  *parameter.mutable_value());
    }
  } else {
    ABSL_RETURN_IF_ERROR(ReadCall(entry, call, leaves));
  }
  return leaves.status();
}

void SetParent(std::string_view parent, v1::Call& call) {
  const bool forward = call.phase() == v1::PHASE_FORWARD;
  if (v1::Call module; ParseRecordName(parent, module) && module.kind() == v1::Call::KIND_MODULE) {
    *call.mutable_module() = module.op();
    if (forward && module.gradient()) call.set_phase(v1::PHASE_BACKWARD);
  } else if (forward && (parent == kOptimizerParent || parent == kClippingParent)) {
    call.set_phase(v1::PHASE_OPTIMIZER);
    call.set_clipping(parent == kClippingParent);
  }
  if (ParentName(call, "mix") != parent) call.mutable_outer()->mutable_name()->set_text(parent);
}

v1::Frame ReadFrame(std::string_view text) {
  using Halves = std::pair<std::string_view, std::string_view>;
  const auto [place, source] = Halves(absl::StrSplit(text, absl::MaxSplits(", \n ", 1)));
  const auto [file, rest] = Halves(absl::StrSplit(place, absl::MaxSplits(", line ", 1)));
  const auto [line, function] = Halves(absl::StrSplit(rest, absl::MaxSplits(", in ", 1)));
  v1::Frame frame;
  uint32_t number = 0;
  if (!file.starts_with("File ") || source.empty() || !absl::SimpleAtoi(line, &number)) {
    frame.mutable_source()->set_text(text);
    frame.set_library(true);
    return frame;
  }
  frame.mutable_file()->set_text(absl::StripPrefix(file, "File "));
  frame.set_line(number);
  frame.mutable_function()->set_text(function);
  frame.mutable_source()->set_text(source);
  for (const std::string_view library : {"/torch/", "/torch_npu/", "/msprobe/"}) {
    if (absl::StrContains(file, absl::StrCat("-packages", library))) frame.set_library(true);
  }
  return frame;
}

}  // namespace probe
