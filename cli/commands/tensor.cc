// `probe tensor` prints one tensor, or saves it as a file.
// docs/diagnosis.md describes it.

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/loaded_tensor.h"
#include "cli/terminal/tensor_text.h"
#include "cli/terminal/views.h"
#include "common/base/at_least.h"
#include "common/base/text.h"

namespace probe {
namespace {

struct TensorOptions {
  TensorChoice tensor;
  std::string output;  // Empty: none.
  int64_t shown = 128;
  bool json = false;
};

absl::StatusOr<Exit> RunTensor(const Endpoint& endpoint, const TensorOptions& options) {
  constexpr int64_t kColumns = 8;
  ABSL_ASSIGN_OR_RETURN(const LoadedTensor loaded, LoadTensor(endpoint, options.tensor));
  if (!options.output.empty()) ABSL_RETURN_IF_ERROR(SaveTensor(loaded, options.output));
  const int64_t shown = std::min(options.shown, loaded.numbers());
  if (options.json) {
    view::TensorValues row;
    row.set_name(loaded.name);
    *row.mutable_summary() = ViewOf(loaded.tensor);
    for (int64_t i = 0; i < shown; ++i) row.add_values(loaded.Number(i));
    PrintJson(row);
  } else {
    Print(loaded.name);
    Print(SummaryText(loaded.tensor));
    std::vector<std::vector<std::string>> rows;
    for (int64_t i = 0; i < shown; ++i) {
      if (i % kColumns == 0) rows.push_back({loaded.Coordinates(i)});
      rows.back().push_back(loaded.Text(i));
    }
    PrintTable(rows);
    if (shown < loaded.numbers())
      Print("... and ", Counted(loaded.numbers() - shown, "more value"));
  }
  if (!options.output.empty()) Note("wrote ", options.output);
  return Exit::kNothingFound;
}

}  // namespace

void AddTensorCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "tensor",
      .summary = "Print a tensor, or save it as .npy, .pt or text",
      .examples = {
          {"Print a tensor of a dump", "tensor ./dump Functional.linear.0.forward.output.0"},
          {"Save a call's input", "tensor first-try 0:0:103.input.self -o input.pt"}}};
  auto& options = line.Keep<TensorOptions>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunTensor(endpoint, options); });
  command.alias("pt");
  command
      .add_option("SOURCE,-n,--name", options.tensor.source, "A .npy or .pt file, a run or a dump")
      ->required();
  command.add_option("TENSOR", options.tensor.name,
                     "Its name in a run or a dump, as `probe find` gives it");
  AddPlaceFilters(command, options.tensor.filter);
  command.add_option("-o,--output", options.output, "Save it as this .npy, .pt or .txt file");
  command.add_option("-p,--print", options.shown, "How many values to print")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_flag("--json", options.json, "One JSON object");
}

}  // namespace probe
