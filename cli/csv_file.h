// A CSV file that spreadsheets open as UTF-8.
#pragma once

#include <cerrno>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/files.h"

namespace probe {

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
