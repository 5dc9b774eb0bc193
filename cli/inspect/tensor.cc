#include "absl/status/status_macros.h"
#include "cli/inspect/loaded_tensor.h"
#include "cli/json_output.h"
#include "common/base/text.h"

namespace probe {

absl::StatusOr<Exit> RunTensor(const Endpoint& endpoint, const TensorOptions& options) {
  constexpr int64_t kColumns = 8;
  ABSL_ASSIGN_OR_RETURN(const LoadedTensor loaded, LoadTensor(endpoint, options.tensor));
  if (!options.output.empty()) ABSL_RETURN_IF_ERROR(SaveTensor(loaded, options.output));
  const int64_t shown = std::min(options.shown, loaded.numbers());
  if (options.json) {
    nlohmann::ordered_json object = {{"name", loaded.name}};
    object.update(SummaryJson(loaded.tensor));
    auto& values = object["values"] = nlohmann::ordered_json::array();
    for (int64_t i = 0; i < shown; ++i) values.push_back(NumberJson(loaded.Number(i)));
    PrintJsonObject(object);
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

}  // namespace probe
