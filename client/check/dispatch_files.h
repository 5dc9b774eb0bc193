// The folder of one PtdbgDispatch, with msprobe's files. docs/in-process.md describes them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/base/csv_file.h"
#include "comparator/judge/examination.h"

namespace probe::check {

// Thread-safe. After Create, the first error is kept for Flush, and the rest is still written.
class DispatchFiles {
 public:
  // Makes a new folder in `root`, named for the time; for a later one if that name is taken.
  static absl::StatusOr<std::unique_ptr<DispatchFiles>> Create(const std::filesystem::path& root,
                                                               const std::string& tag,
                                                               uint32_t rank);

  const std::filesystem::path& folder() const { return folder_; }

  // `row` is "addmm_3". The other arguments of these two are those of JudgeOptions::inspect.
  void AddDetails(const std::string& row, const Examination& examination, int first_item);
  void SaveTensors(const std::string& row, const Recording& recording,
                   const Examination* examination, int first_item);

  void AddResult(const std::string& row, const v1::Call& call, const v1::Verdict& verdict);
  absl::Status Flush();

 private:
  DispatchFiles(const std::filesystem::path& folder, const std::string& time);
  void Save(const at::Tensor& tensor, std::string_view side, const std::string& name);

  const std::filesystem::path folder_;
  absl::Mutex mu_;
  CsvFile results_ ABSL_GUARDED_BY(mu_);
  CsvFile details_ ABSL_GUARDED_BY(mu_);
  absl::Status status_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe::check
