// `probe merge_result` sets the ranks' workbooks of one comparison side by side.
// docs/compare.md describes it.

#include <map>
#include <regex>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "cli/commands/commands.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/operators/operator_name.h"
#include "common/record/value_text.h"
#include "msprobe/compare/mapping_files.h"
#include "msprobe/compare/table.h"
#include "msprobe/workbook/workbook_reader.h"
#include "msprobe/workbook/workbook_writer.h"

namespace probe {
namespace {

struct MergeCommand {
  std::string input;
  std::string output;
  std::string config;
};

namespace fs = std::filesystem;
using Place = v1::ComparedPlace;

constexpr std::array<Place::Mode, 2> kModes = {Place::MODE_TENSOR, Place::MODE_STATISTICS};

// By step, if the names have one, and rank.
using Tables = std::map<std::pair<std::optional<uint64_t>, uint64_t>, fs::path>;

absl::StatusOr<Tables> FindTables(const std::string& folder) {
  const std::regex form(R"(compare_result(?:_step(\d+))?_rank(\d+)(?:-rank\d+)?_\d+\.xlsx)");
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".xlsx") files.push_back(*entry);
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + folder);
  std::ranges::sort(files);
  Tables tables;
  for (const fs::path& file : files) {
    const std::string name = file.filename();
    std::smatch parts;
    uint64_t step = 0, rank = 0;
    if (!std::regex_match(name, parts, form) || !absl::SimpleAtoi(parts.str(2), &rank)) {
      Note(file.string(), " is left out: it is not named compare_result_rank<N>_<time>.xlsx");
      continue;
    }
    fs::path& known =
        tables[{absl::SimpleAtoi(parts.str(1), &step) ? std::optional(step) : std::nullopt, rank}];
    if (!known.empty()) Note(known.string(), " is left out for the later ", name);
    known = file;
  }
  if (tables.size() >= 2) return tables;
  return absl::NotFoundError(absl::StrCat(folder, " has the tables of ",
                                          Counted(tables.size(), "rank"),
                                          ", and merging takes two or more"));
}

std::string TextOf(const Cell& cell) {
  const double* number = std::get_if<double>(&cell);
  return number != nullptr ? PythonReal(*number) : std::get<std::string>(cell);
}

class Merger {
 public:
  explicit Merger(MergeConfig config) : config_(std::move(config)) {}

  // A table that cannot be merged is noted and left out.
  absl::Status Add(const std::string& title, const fs::path& path) {
    std::vector<std::string> header;
    std::string refusal = "it is empty";
    ABSL_RETURN_IF_ERROR(ReadWorkbook(path, [&](const std::vector<Cell>& cells) {
      if (!header.empty()) return AddRow(header, cells), true;
      std::ranges::transform(cells, std::back_inserter(header), TextOf);
      refusal = Refusal(header);
      if (refusal.empty()) titles_.push_back(title);
      return refusal.empty();
    }));
    if (!refusal.empty()) Note(path.string(), " is left out: ", refusal);
    return absl::OkStatus();
  }

  absl::Status Write(const fs::path& path) {
    if (titles_.size() == 1) return absl::FailedPreconditionError("no table could be merged");
    if (rows_.empty())
      return absl::NotFoundError("no row's name holds any of the config's \"api\"");
    ABSL_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
    WorkbookWriter workbook(path);
    for (size_t metric = 0; metric < config_.metrics.size(); ++metric) {
      workbook.AddSheet(config_.metrics[metric], titles_);
      for (const std::vector<SheetRow>& by_metric : rows_) workbook.Add(by_metric[metric]);
    }
    return workbook.Finish();
  }

 private:
  std::string Refusal(const std::vector<std::string>& header) {
    for (const Place::Mode mode : kModes) {
      if (header != TableLayout{mode, true}.Header() && header != TableLayout{mode, false}.Header())
        continue;
      if (config_.metrics.empty()) config_.metrics = TableLayout{mode}.Metrics();
      for (const std::string& metric : config_.metrics) {
        if (std::ranges::find(header, metric) == header.end()) return "it has no column " + metric;
      }
      return "";
    }
    return "it is no table of tensors or of statistics";
  }

  void AddRow(const std::vector<std::string>& header, const std::vector<Cell>& cells) {
    const auto at = [&](std::string_view column) {
      const auto index = static_cast<size_t>(std::ranges::find(header, column) - header.begin());
      return index < cells.size() ? cells[index] : Cell();
    };
    const std::string name = TextOf(at("NPU Name"));
    const auto names = [&](const std::string& api) { return absl::StrContains(name, api + "."); };
    if (std::ranges::none_of(config_.apis, names)) return;
    const auto [place, added] = places_.try_emplace(name, rows_.size());
    if (added) rows_.emplace_back(config_.metrics.size(), SheetRow{{name}});
    for (size_t metric = 0; metric < config_.metrics.size(); ++metric) {
      std::vector<Cell>& merged = rows_[place->second][metric].cells;
      merged.resize(titles_.size());
      merged.back() = at(config_.metrics[metric]);
      // This shows the arguments that have no metric, such as a group's ranks.
      if (IsOneOf(TextOf(merged.back()), {"N/A", "unsupported", "Nan"})) {
        merged.back() =
            absl::StrCat("NPU:", TextOf(at("NPU max")), "  Bench:", TextOf(at("Bench max")));
      }
    }
  }

  MergeConfig config_;
  std::vector<std::string> titles_ = {"NPU Name"};
  absl::flat_hash_map<std::string, size_t> places_;
  std::vector<std::vector<SheetRow>> rows_;
};

absl::StatusOr<Exit> RunMergeResult(const MergeCommand& command) {
  std::vector<std::string> metrics;
  for (const Place::Mode mode : kModes)
    std::ranges::copy(TableLayout{mode}.Metrics(), std::back_inserter(metrics));
  ABSL_ASSIGN_OR_RETURN(MergeConfig config, ReadMergeConfig(command.config, metrics));
  ABSL_ASSIGN_OR_RETURN(const Tables tables, FindTables(command.input));
  Merger merger(std::move(config));
  for (const auto& [place, path] : tables) {
    const auto& [step, rank] = place;
    ABSL_RETURN_IF_ERROR(
        merger.Add(absl::StrCat(step ? absl::StrCat("step", *step, "_") : "", "rank", rank), path));
  }
  const fs::path path =
      fs::path(command.output) / absl::StrCat("multi_ranks_compare_merge_", TimeStamp(), ".xlsx");
  ABSL_RETURN_IF_ERROR(merger.Write(path));
  Print("Wrote ", path.string());
  return Exit::kNothingFound;
}

}  // namespace

void AddMergeResultCommand(CommandLine& line) {
  const CommandHelp help = {.name = "merge_result",
                            .summary = "Set the ranks' workbooks of a comparison side by side",
                            .examples = {{"Merge what compare wrote",
                                          "merge_result -i output -o merged --config apis.yaml"}}};
  auto& options = line.Keep<MergeCommand>();
  CLI::App& command = line.AddLocal(help, [&] { return RunMergeResult(options); });
  command.allow_non_standard_option_names();
  command.add_option("-i,--input_dir", options.input, "The folder with the workbooks")->required();
  command.add_option("-o,--output_dir", options.output, "The folder for the merged one")
      ->required();
  command
      .add_option("-config,--config-path,--config", options.config,
                  "A YAML file with the lists api and compare_index")
      ->required();
}

}  // namespace probe
