// Writes a comparison's workbooks, CSV files and advice as its rows arrive.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/base/files.h"
#include "probe/v1/compare.pb.h"

namespace probe {

// Not thread-safe.
class ResultFiles {
 public:
  struct Options {
    // Empty: none is written.
    std::string workbook_folder;
    std::string csv_folder;
    // In the files' names come this, the step if there are several, and the rank if `ranked`.
    std::string suffix;
    bool ranked = true;
    bool stacks = true;
    bool advice = true;
  };

  explicit ResultFiles(Options options);
  // Leaves no part of a workbook that was not finished.
  ~ResultFiles();

  absl::Status Add(const v1::CompareResponse& response);
  // Ends the place at hand.
  absl::Status Finish();
  // The paths of the files that have been finished.
  const std::vector<std::string>& written() const { return written_; }

 private:
  class Table;

  const Options options_;
  const std::string time_ = TimeStamp();
  std::optional<v1::ComparedPlace> place_;
  // Of the calls, and of the saved values.
  std::array<std::unique_ptr<Table>, 2> tables_;
  std::vector<std::string> written_;
};

}  // namespace probe
