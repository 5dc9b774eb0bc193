#include "server/shard/comparisons.h"

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "comparator/analysis/compare/compare.h"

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

absl::Status Comparisons::Run(const v1::CompareRequest& request, Opener open,
                              absl::FunctionRef<bool(const v1::CompareResponse&)> take) {
  while (!TakeTurn()) {
    if (!take({})) return absl::CancelledError("the reader has gone");
  }
  const absl::Cleanup leave = [this] {
    absl::MutexLock lock(mu_);
    --running_;
  };
  const v1::Filter filter = FilterOf(request.options());
  ABSL_ASSIGN_OR_RETURN(const auto tested, open(request.tested(), filter));
  ABSL_ASSIGN_OR_RETURN(const auto reference, open(request.reference(), filter));
  return CompareRuns(*tested, *reference, request.options(), kMostTensorBytes, take);
}

}  // namespace probe
