// Sends flat JSON objects where --json and --csv say.
#pragma once

#include <optional>

#include <nlohmann/json.hpp>

#include "cli/commands/monitor/options.h"
#include "cli/terminal/json_output.h"
#include "common/base/csv_file.h"

namespace probe {

class RowOutput {
 public:
  // `sample` has the fields of every row.
  RowOutput(const MonitorOptions& options, const nlohmann::ordered_json& sample)
      : json_(options.json) {
    if (options.csv_file.empty()) return;
    CsvFile::Row header;
    for (const auto& field : sample.items()) header.push_back(field.key());
    csv_.emplace(options.csv_file, header);
  }

  // Whether rows go anywhere; if not, the command prints text.
  bool wanted() const { return json_ || csv_; }

  void Add(const nlohmann::ordered_json& row) {
    if (json_) PrintJsonObject(row);
    if (!csv_) return;
    CsvFile::Row cells;
    for (const nlohmann::ordered_json& cell : row) cells.push_back(CellText(cell));
    csv_->Add(cells);
  }

  absl::Status Flush() { return csv_ ? csv_->Flush() : absl::OkStatus(); }

 private:
  static std::string CellText(const nlohmann::ordered_json& cell) {
    if (!cell.is_string()) return cell.is_null() ? "" : cell.dump();
    // It is a number, though it begins as a formula does.
    const auto& text = cell.get_ref<const std::string&>();
    return text == "-Infinity" ? text : CsvText(text);
  }

  const bool json_;
  std::optional<CsvFile> csv_;
};

}  // namespace probe
