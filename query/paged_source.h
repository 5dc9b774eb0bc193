// A stored run, read a page at a time: in the server, or through its query service.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "comparator/analysis/run_source.h"
#include "probe/v1/query.pb.h"

namespace probe {

// The three RPCs of those names, for one run. Each visits responses until it is given false.
class RunPages {
 public:
  virtual ~RunPages() = default;

  virtual absl::Status ListSteps(const v1::Filter& filter,
                                 absl::FunctionRef<bool(const v1::ListStepsResponse&)> visit) = 0;
  virtual absl::Status ReadCalls(const v1::ReadCallsRequest& request,
                                 absl::FunctionRef<bool(const v1::ReadCallsResponse&)> visit) = 0;
  // Stops at the first error of `take`, and returns it.
  virtual absl::Status ReadChunks(std::string_view digests,
                                  absl::FunctionRef<absl::Status(std::string_view)> take) = 0;
};

// Without its steps.
SourceAttempt SourceAttemptOf(const v1::Attempt& given, const v1::Filter& filter);

// As RunSource::completeness, for a source that has these attempts and was opened with `filter`.
v1::Completeness CompletenessOf(const std::vector<SourceAttempt>& attempts,
                                const v1::Filter& filter);

// As CallCursor::Bytes.
absl::StatusOr<std::string> ReadContent(RunPages& pages, const v1::Tensor& described);

// It has the records that were stored by now, of the ranks, attempts and steps of `filter`. A
// cursor holds one page of 256 KiB and the frames that it has met, and no stream stays open.
absl::StatusOr<std::unique_ptr<RunSource>> OpenPagedSource(std::string run,
                                                           std::unique_ptr<RunPages> pages,
                                                           const v1::Filter& filter);

}  // namespace probe
