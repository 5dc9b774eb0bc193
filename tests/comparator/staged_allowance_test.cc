#include "comparator/rules/staged_allowance.h"

#include <gtest/gtest.h>

namespace probe {
namespace {

TEST(StagedAllowance, FollowsTheCallAndTheBench) {
  using enum StagedAllowance;
  using enum StagedCase::Bench;
  const struct {
    const char* what;
    StagedCase call;
    StagedAllowance expected;
  } cases[] = {
      {"attention", {.staged = true, .bench = kSameKernel}, kAlways},
      {"a copy, whatever the bench does", {.exact = true, .bench_is_staged = true}, kRefused},
      {"a pointwise kernel that the bench rounds once", {.bench = kSameBackend}, kRefused},
      {"one that the bench stages too", {.bench = kSameKernel, .bench_is_staged = true}, kIfNeeded},
      {"one on an accelerator", {.bench = kOtherBackend}, kWithWarning},
      {"an activation on an accelerator", {.often_staged = true}, kIfNeeded},
      {"an activation on the bench's backend",
       {.often_staged = true, .bench = kSameBackend},
       kRefused},
      {"a sum on an accelerator", {.accumulates = true, .narrow = true}, kRefused},
      {"a product with a bias there",
       {.accumulates = true, .often_staged = true, .narrow = true},
       kIfNeeded},
      {"a 16-bit sum that another kernel stages too",
       {.accumulates = true, .narrow = true, .bench = kSameBackend, .bench_is_staged = true},
       kIfNeeded},
      {"a 16-bit sum that only its own kernel vouches for",
       {.accumulates = true, .narrow = true, .bench = kSameKernel, .bench_is_staged = true},
       kRefused},
      {"the same in float32",
       {.accumulates = true, .bench = kSameKernel, .bench_is_staged = true},
       kIfNeeded},
      {"a scattered 16-bit sum",
       {.accumulates = true,
        .scatters_sums = true,
        .narrow = true,
        .bench = kSameKernel,
        .bench_is_staged = true},
       kIfNeeded},
  };
  for (const auto& [what, call, expected] : cases)
    EXPECT_EQ(StagedAllowanceFor(call), expected) << what;
}

}  // namespace
}  // namespace probe
