// `probe find` lists the records and tensors whose names begin with a prefix.
// docs/diagnosis.md describes it.

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/loaded_tensor.h"
#include "cli/runs/records.h"
#include "cli/terminal/place_text.h"
#include "cli/terminal/tensor_text.h"
#include "cli/terminal/views.h"
#include "common/base/at_least.h"
#include "common/record/record.h"
#include "common/record/record_names.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {
namespace {

struct FindOptions {
  TensorChoice records;  // Its name is a prefix.
  uint64_t limit = 0;    // Of records; 0 for none.
  bool json = false;
};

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
  view::FoundRecord row;
  *row.mutable_place() = ViewOf(place);
  for (const NamedTensor& named : tensors) {
    view::FoundRecord::Tensor& tensor = *row.add_tensors();
    tensor.set_name(named.name);
    *tensor.mutable_summary() = ViewOf(tensor_of(named));
    tensor.set_stored(tensor_of(named).has_content());
  }
  for (const v1::Frame& frame : stack) row.add_stack(FrameText(frame));
  PrintJson(row);
}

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

}  // namespace

void AddFindCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "find",
      .summary = "List the records and tensors whose names begin with a prefix",
      .examples = {{"One module's records", "find first-try Module.blocks.0 --step 0"},
                   {"One call's tensors", "find first-try 0:0:103"}}};
  auto& options = line.Keep<FindOptions>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunFind(endpoint, options); });
  command.alias("pk");
  command
      .add_option("RUN,-f,--file", options.records.source,
                  "A run's name, a dump's folder or a dump.json")
      ->required();
  command.add_option("PREFIX,-n,--name", options.records.name,
                     "How the names begin; by default, all");
  AddPlaceFilters(command, options.records.filter);
  command.add_option("--limit", options.limit, "List at most this many records")->check(AtLeast(1));
  command.add_flag("--json", options.json, "One JSON object for each record, with its stack");
}

}  // namespace probe
