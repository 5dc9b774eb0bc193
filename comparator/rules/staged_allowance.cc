#include "comparator/rules/staged_allowance.h"

namespace probe {

StagedAllowance StagedAllowanceFor(const StagedCase& call) {
  using enum StagedAllowance;
  if (call.staged) return kAlways;
  if (call.exact) return kRefused;
  // A kernel cannot vouch for itself that a 16-bit accumulator is usual.
  const bool needs_wide_accumulator =
      call.accumulates && call.narrow && !call.often_staged && !call.scatters_sums;
  if (needs_wide_accumulator && call.bench == StagedCase::Bench::kSameKernel) return kRefused;
  if (call.bench_is_staged) return kIfNeeded;
  if (call.bench != StagedCase::Bench::kOtherBackend) return kRefused;
  if (call.often_staged) return kIfNeeded;
  return call.accumulates ? kRefused : kWithWarning;
}

}  // namespace probe
