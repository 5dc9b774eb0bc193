#include "server/query/comparisons.h"

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "comparator/compare/compare.h"
#include "server/query/store_source.h"

namespace probe {
namespace {

constexpr int kMostAtOnce = 2;
constexpr int64_t kMostTensorBytes = 256 << 20;

}  // namespace

bool Comparisons::TakeTurn() {
  absl::MutexLock lock(mu_);
  const auto free = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) { return running_ < kMostAtOnce; };
  if (!mu_.AwaitWithTimeout(absl::Condition(&free), absl::Milliseconds(250))) return false;
  ++running_;
  return true;
}

absl::Status Comparisons::Run(const StoreReader& reader, const v1::CompareRequest& request,
                              absl::FunctionRef<bool(const v1::CompareResponse&)> take) {
  ABSL_ASSIGN_OR_RETURN(const stored::Run tested_run, reader.FindRun(request.tested()));
  ABSL_ASSIGN_OR_RETURN(const stored::Run reference_run, reader.FindRun(request.reference()));
  while (!TakeTurn()) {
    if (!take({})) return absl::CancelledError("the reader has gone");
  }
  const absl::Cleanup leave = [this] {
    absl::MutexLock lock(mu_);
    --running_;
  };
  const v1::Filter filter = FilterOf(request.options());
  ABSL_ASSIGN_OR_RETURN(const auto tested, OpenStoreSource(reader, tested_run, filter));
  ABSL_ASSIGN_OR_RETURN(const auto reference, OpenStoreSource(reader, reference_run, filter));
  return CompareRuns(*tested, *reference, request.options(), kMostTensorBytes, take);
}

}  // namespace probe
