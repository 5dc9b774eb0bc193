// A CSV file that spreadsheets open as UTF-8.
#pragma once

#include <cerrno>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace probe {

// `text` as a cell shows it, so that it is never read as a formula.
inline std::string SpreadsheetText(std::string_view text) {
  std::string cell = Printable(text);
  const size_t first = cell.find_first_not_of(' ');
  if (first != std::string::npos && absl::StrContains("=+-@", cell[first])) cell.insert(0, "'");
  return cell;
}

// One cell of that text, quoted if need be.
inline std::string CsvText(std::string_view text) {
  std::string cell = SpreadsheetText(text);
  if (cell.find_first_of(",\";") == std::string::npos) return cell;
  return "\"" + absl::StrReplaceAll(cell, {{"\"", "\"\""}}) + "\"";
}

// Appends to a file now and then, so that a thousand ranks need neither much memory nor
// descriptors. Cells are written as they are, so users' text must have been through CsvText.
class CsvFile {
 public:
  using Row = std::vector<std::string>;

  CsvFile(std::string path, const Row& header)
      : path_(std::move(path)), status_(WriteFile(path_, "\xef\xbb\xbf")) {
    Add(header);
  }

  void Add(const Row& cells) {
    absl::StrAppend(&buffer_, absl::StrJoin(cells, ","), "\r\n");
    if (buffer_.size() > kBufferBytes) Flush().IgnoreError();
  }

  // Returns the first error so far.
  absl::Status Flush() {
    if (!(std::ofstream(path_, std::ios::app | std::ios::binary)
          << std::exchange(buffer_, {}) << std::flush)) {
      status_.Update(absl::ErrnoToStatus(errno, "cannot write " + path_));
    }
    return status_;
  }

 private:
  static constexpr size_t kBufferBytes = 64 << 10;

  const std::string path_;
  absl::Status status_;
  std::string buffer_;
};

}  // namespace probe
