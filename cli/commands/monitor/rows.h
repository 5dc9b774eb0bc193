// Sends flat views where --json and --csv say.
#pragma once

#include <optional>

#include "cli/commands/monitor/options.h"
#include "cli/terminal/views.h"
#include "common/base/csv_file.h"
#include "common/view/print.h"

namespace probe {

class RowOutput {
 public:
  // `sample` has the type of every row.
  RowOutput(const MonitorOptions& options, const Message& sample) : json_(options.json) {
    if (!options.csv_file.empty()) csv_.emplace(options.csv_file, CsvHeader(sample));
  }

  // Whether rows go anywhere; if not, the command prints text.
  bool wanted() const { return json_ || csv_; }

  void Add(const Message& row) {
    if (json_) PrintJson(row);
    if (csv_) csv_->Add(CsvCells(row));
  }

  absl::Status Flush() { return csv_ ? csv_->Flush() : absl::OkStatus(); }

 private:
  const bool json_;
  std::optional<CsvFile> csv_;
};

}  // namespace probe
