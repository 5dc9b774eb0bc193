// Writes an .xlsx file a row at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "msprobe/workbook/cells.h"

namespace probe {

// Rows wait, compressed, in a nameless file beside `path`. Text is never written as a formula, and
// is cut to what a cell holds. A sheet that is full goes on in another. Not thread-safe.
class WorkbookWriter {
 public:
  // Excel's.
  static constexpr uint64_t kMostRows = 1 << 20;
  static constexpr size_t kMostCharacters = 32'767;

  explicit WorkbookWriter(std::filesystem::path path);
  ~WorkbookWriter();

  // Later rows go to this sheet. Its name must be valid, and at most 26 characters long.
  void AddSheet(std::string name, std::vector<std::string> header);
  void Add(const SheetRow& row);

  // The first error so far.
  const absl::Status& status() const { return status_; }
  // Replaces the file in one step.
  absl::Status Finish();

 private:
  class Part;

  void BeginSheet();
  void EndSheet();
  void AddPart(std::string name, std::string_view xml);
  void Fail();

  const std::filesystem::path path_;
  int spool_ = -1;
  absl::Status status_;
  std::vector<std::unique_ptr<Part>> parts_;
  std::vector<std::string> sheet_names_;

  // Of the sheet at hand.
  std::string name_;
  std::vector<std::string> header_;
  int continuations_ = 0;
  uint64_t rows_ = 0;
  std::string xml_;
};

}  // namespace probe
