// VerdictCsv writes verdicts as the four CSV files of msprobe's run_ut, one set for each rank.
// docs/standards.md lists their columns.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "probe/v1/query.pb.h"

namespace probe {

// Not thread-safe.
class VerdictCsv {
 public:
  struct Options {
    std::string folder;              // It must exist.
    std::string time = TimeStamp();  // In the files' names.
    bool chinese_headers = false;
    bool ranked = true;  // The names end in the rank.
    // As in msprobe's offline run_ut, the results have a row for each API call, with its worst
    // forward and backward outcome, and the first two files hold probe's own verdicts. Otherwise
    // they have a row for each operator, as in its online mode.
    bool by_api = false;
  };

  explicit VerdictCsv(Options options);
  ~VerdictCsv();

  // `result` must have the checks of its outputs.
  void Add(const v1::Result& result);
  // Writes what is left, and returns the number of files.
  absl::StatusOr<size_t> Finish();

 private:
  struct Ranks;

  const Options options_;
  const std::unique_ptr<Ranks> ranks_;
};

}  // namespace probe
