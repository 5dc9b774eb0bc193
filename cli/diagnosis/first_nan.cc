#include "comparator/analysis/diagnosis/first_nan.h"

#include "cli/call_text.h"
#include "cli/diagnosis/anomaly_file.h"
#include "cli/diagnosis/diagnose.h"
#include "cli/json_output.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {
namespace {

constexpr int kDetailedOrigins = 2;
constexpr int kShownHops = 3;
constexpr size_t kShownValues = 6;

void PrintOriginJson(const v1::NanOrigin& origin) {
  nlohmann::ordered_json object = PlaceJson(origin.place());
  object["value"] = origin.value();
  object["kind"] = Word(origin.kind());
  object["reason"] = origin.reason();
  object["vanished"] = origin.vanished();
  object["reached_ranks"] =
      std::vector(origin.reached_ranks().begin(), origin.reached_ranks().end());
  auto& path = object["path"] = nlohmann::ordered_json::array();
  for (const v1::NanOrigin::Hop& hop : origin.path()) {
    path.emplace_back(PlaceJson(hop.place()))["event"] = hop.event();
  }
  PrintJsonObject(object);
}

void PrintValues(std::string_view label, const std::vector<std::string>& lines) {
  for (size_t i = 0; i < std::min(lines.size(), kShownValues); ++i)
    PrintField(i == 0 ? label : "", lines[i]);
}

void PrintOrigin(const v1::NanOrigin& origin) {
  Print();
  Print(PlaceText(origin.place()));
  PrintField("why", origin.reason());
  PrintField("where", WhereText(origin.place()));
  PrintValues("took", DescribeArguments(origin.call()));
  PrintValues("gave", DescribeResults(origin.call()));
  for (int i = 0; i < std::min(origin.path_size(), kShownHops); ++i) {
    const v1::NanOrigin::Hop& hop = origin.path(i);
    PrintField(i == 0 ? "then" : "", absl::StrCat(hop.event(), " in ", hop.place().name()));
  }
  if (origin.reached_ranks_size() > 1) {
    PrintField("spread", RanksText({origin.reached_ranks().begin(), origin.reached_ranks().end()}));
  }
}

void PrintReport(const std::string& run, const v1::FindFirstNanResponse& found) {
  const std::string searched =
      absl::StrCat(Counted(found.calls(), "call"), " in ", Counted(found.steps(), "step"));
  if (found.origins().empty()) {
    const std::string gap = GapHeadline(found.completeness());
    if (gap.empty())
      return Print(run, ": no NaN or infinity, other than those of masks, in ", searched);
    Print(run, ": ", gap);
    return Print("Searched ", searched, ", and found nothing there");
  }
  const v1::NanOrigin& first = found.origins(0);
  Print(run, ": the first ", first.value() == "nan" ? "NaN" : "infinity", " is on rank ",
        first.place().rank(), ", in step ", first.place().step());
  for (int i = 0; i < found.origins_size(); ++i) {
    if (i == kDetailedOrigins) Print();
    i < kDetailedOrigins ? PrintOrigin(found.origins(i))
                         : Print("Also ", PlaceText(found.origins(i).place()));
  }
  Print();
  Print("Searched ", searched);
}

}  // namespace

absl::StatusOr<Exit> RunFirstNan(const Endpoint& endpoint, const DiagnosisOptions& options,
                                 const std::string& folder) {
  ABSL_ASSIGN_OR_RETURN(
      const v1::FindFirstNanResponse found,
      DiagnoseRunOrDump(endpoint, options, &Connection::FindFirstNan, FindFirstNan));
  if (options.json) {
    std::ranges::for_each(found.origins(), PrintOriginJson);
  } else {
    PrintReport(options.run, found);
  }
  const Exit exit = Conclude(!found.origins().empty(), found.completeness(), options.json);
  if (!found.origins().empty() && !folder.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::filesystem::path file, WriteAnomalyFile(folder, found));
    Note("wrote ", file.string());
  }
  return exit;
}

}  // namespace probe
