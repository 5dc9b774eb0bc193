#include "absl/status/status_macros.h"
#include "cli/diagnosis/diagnose.h"
#include "cli/inspect/loaded_tensor.h"
#include "cli/inspect/records.h"
#include "cli/json_output.h"
#include "common/record/record.h"
#include "common/record/record_names.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {
namespace {

void PrintRecord(const v1::CallPlace& place, const v1::Call& call,
                 const std::vector<NamedTensor>& tensors, const std::vector<v1::Frame>& stack,
                 bool json) {
  const auto tensor_of = [&](const NamedTensor& named) -> const v1::Tensor& {
    return call.tensors(static_cast<int>(named.position));
  };
  if (!json) {
    Print(PlaceText(place), place.source().empty() ? "" : ", ", place.source());
    for (const NamedTensor& named : tensors)
      Print("  ", named.name, "  ", SummaryText(tensor_of(named)));
    return;
  }
  nlohmann::ordered_json object = PlaceJson(place);
  auto& listed = object["tensors"] = nlohmann::ordered_json::array();
  for (const NamedTensor& named : tensors) {
    auto& entry = listed.emplace_back(nlohmann::ordered_json{{"name", named.name}});
    entry.update(SummaryJson(tensor_of(named)));
    entry["stored"] = tensor_of(named).has_content();
  }
  auto& frames = object["stack"] = nlohmann::ordered_json::array();
  for (const v1::Frame& frame : stack) frames.push_back(FrameText(frame));
  PrintJsonObject(object);
}

}  // namespace

absl::StatusOr<Exit> RunFind(const Endpoint& endpoint, const FindOptions& options) {
  uint64_t found = 0;
  Problems problems;
  const auto take = [&](const SourceAttempt& attempt, CallCursor& cursor, v1::Call& call,
                        const std::string& prefix) -> absl::StatusOr<bool> {
    const std::string name = CallName(call);
    if (!name.starts_with(prefix) && !prefix.starts_with(name)) return true;
    std::vector<NamedTensor> tensors = TensorsOf(call);
    std::erase_if(tensors,
                  [&](const NamedTensor& tensor) { return !tensor.name.starts_with(prefix); });
    // The record of a module's gradients holds its place before it has any.
    if (tensors.empty() &&
        (!name.starts_with(prefix) || call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS))
      return true;
    ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Frame> stack, cursor.Stack(call));
    v1::CallPlace place = PlaceOf(attempt, call);
    place.set_source(SourceLine(stack));
    PrintRecord(place, call, tensors, stack, options.json);
    return ++found != options.limit;
  };
  ABSL_RETURN_IF_ERROR(ForEachRecord(endpoint, options.records, problems, take));
  if (found == 0)
    Note("no record of ", options.records.source, " begins with \"", options.records.name, "\"");
  return problems.Finish() == 0 && found > 0 ? Exit::kNothingFound : Exit::kCouldNotTell;
}

}  // namespace probe
