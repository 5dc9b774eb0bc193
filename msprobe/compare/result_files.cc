#include "msprobe/compare/result_files.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/csv_file.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/value_text.h"
#include "msprobe/compare/table.h"
#include "msprobe/workbook/workbook_writer.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using Row = v1::ComparedRow;

std::string Advice(const v1::ComparedCall& call, const Row& row) {
  const std::string& name = call.name();
  const auto has = [&](std::string_view part) { return absl::StrContains(name, part); };
  if (row.agreement() == v1::AGREEMENT_UNMATCHED)
    return "The runs do not make the same calls. Find out why before you look at values.";
  if (row.agreement() == v1::AGREEMENT_INHERITED)
    return "It follows from a difference in an earlier step, or from a call that only one run "
           "makes.";
  if (row.role() == Row::ROLE_PARAMETER)
    return "Check how the weights were set, loaded or updated.";
  const bool backward = has(".backward") || name.ends_with(".parameters_grad");
  if (row.role() == Row::ROLE_INPUT) {
    if (!row.tested().text().empty() || row.tested().dtype().starts_with("<class"))
      return "Check the settings that this argument comes from.";
    return backward ? "See whether the forward results were already off."
                    : "Trace where the input came from; suspect an in-place overwrite or corrupted "
                      "memory.";
  }
  const bool unsteady = has("conv2d") || has("conv3d") || has("matmul") || has("nll_loss") ||
                        has("layer_norm") || has("lstm");
  return absl::StrCat(
      "The ", backward ? "backward" : "forward", " computation of this call is at fault.",
      unsteady ? " It may be nondeterministic, so first try seed_all(mode=True)." : "");
}

std::vector<std::string> CsvCells(const SheetRow& row) {
  std::vector<std::string> cells;
  cells.reserve(row.cells.size());
  for (const Cell& cell : row.cells) {
    const std::string* text = std::get_if<std::string>(&cell);
    cells.push_back(text != nullptr ? CsvText(absl::StripSuffix(*text, "\t"))
                                    : PythonReal(std::get<double>(cell)));
  }
  return cells;
}

}  // namespace

// One table, in each of its forms.
class ResultFiles::Table {
 public:
  // `ending` follows the first word of each file's name.
  Table(const Options& options, TableLayout layout, bool saved, std::string ending)
      : options_(options),
        layout_(layout),
        prefix_(saved ? "debug_" : ""),
        ending_(std::move(ending)) {}

  absl::Status Open() {
    const std::vector<std::string> header = layout_.Header();
    if (!options_.workbook_folder.empty()) {
      ABSL_RETURN_IF_ERROR(MakeFolder(options_.workbook_folder));
      workbook_.emplace(Path(options_.workbook_folder, "compare_result", ".xlsx"));
      workbook_->AddSheet("Sheet", header);
    }
    if (!options_.csv_folder.empty()) {
      ABSL_RETURN_IF_ERROR(MakeFolder(options_.csv_folder));
      csv_.emplace(Path(options_.csv_folder, "compare_result", ".csv"), header);
    }
    return absl::OkStatus();
  }

  absl::Status Add(const v1::ComparedCall& call) {
    for (int i = 0; const SheetRow& row : layout_.Rows(call)) {
      if (workbook_) workbook_->Add(row);
      if (csv_) csv_->Add(CsvCells(row));
      if (const Row& compared = call.rows(i++); advice_.empty() && layout_.Suspects(compared)) {
        const Row::Side& side = compared.has_tested() ? compared.tested() : compared.reference();
        advice_ = absl::StrCat("Line: ", rows_, "\nSuspect Nodes: ", Printable(side.name()),
                               "\nExpert Advice: ", Printable(compared.remark()),
                               compared.remark().empty() ? "" : " ", Advice(call, compared), "\n");
      }
      ++rows_;
    }
    return workbook_ ? workbook_->status() : absl::OkStatus();
  }

  absl::Status Finish(std::vector<std::string>& written) {
    if (csv_) {
      ABSL_RETURN_IF_ERROR(csv_->Flush());
      written.push_back(Path(options_.csv_folder, "compare_result", ".csv"));
    }
    if (!workbook_) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(workbook_->Finish());
    written.push_back(Path(options_.workbook_folder, "compare_result", ".xlsx"));
    if (!options_.advice) return absl::OkStatus();
    written.push_back(Path(options_.workbook_folder, "advisor", ".txt"));
    return WriteFile(
        written.back(),
        !advice_.empty()
            ? advice_
            : "Line: NA\nSuspect Nodes: NA\nExpert Advice: No value differs beyond rounding.\n");
  }

 private:
  std::string Path(const std::string& folder, std::string_view word,
                   std::string_view extension) const {
    return fs::path(folder) / absl::StrCat(prefix_, word, ending_, extension);
  }

  const Options& options_;
  const TableLayout layout_;
  const std::string prefix_;
  const std::string ending_;
  std::optional<WorkbookWriter> workbook_;
  std::optional<CsvFile> csv_;
  uint64_t rows_ = 0;
  std::string advice_;
};

ResultFiles::ResultFiles(Options options) : options_(std::move(options)) {}

ResultFiles::~ResultFiles() = default;

absl::Status ResultFiles::Add(const v1::CompareResponse& response) {
  if (response.has_place()) {
    ABSL_RETURN_IF_ERROR(Finish());
    place_ = response.place();
  }
  for (const v1::ComparedCall& call : response.calls()) {
    if (call.rows().empty() || !place_) continue;
    std::unique_ptr<Table>& table = tables_[call.saved()];
    if (table == nullptr) {
      const std::string rank = place_->unranked() ? "_rank" : absl::StrCat("_rank", place_->rank());
      const std::string ending = absl::StrCat(
          options_.suffix, place_->among_steps() ? absl::StrCat("_step", place_->step()) : "",
          options_.ranked ? rank : "", "_", time_);
      table = std::make_unique<Table>(options_,
                                      TableLayout{place_->mode(), options_.stacks && !call.saved()},
                                      call.saved(), ending);
      ABSL_RETURN_IF_ERROR(table->Open());
    }
    ABSL_RETURN_IF_ERROR(table->Add(call));
  }
  return absl::OkStatus();
}

absl::Status ResultFiles::Finish() {
  for (std::unique_ptr<Table>& table : tables_) {
    if (table != nullptr) ABSL_RETURN_IF_ERROR(std::exchange(table, nullptr)->Finish(written_));
  }
  return absl::OkStatus();
}

}  // namespace probe
