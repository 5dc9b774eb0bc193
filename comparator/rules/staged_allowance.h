// Decides which of the two allowances a result is held to. The ordinary one is for a kernel that
// rounds each result once. The wider, staged one is for a kernel that also rounds on the way.
//
// The decision depends on the call and on what the bench did, and not on where the judge runs. So a
// training process and a server with the same kernels give the same verdict.
#pragma once

namespace probe {

struct StagedCase {
  // The operator. Traits explains the first three.
  bool staged = false;
  bool exact = false;
  bool accumulates = false;
  // It adds each term straight into its place in the result, so it accumulates in that type.
  bool scatters_sums = false;
  // Accelerators are known to stage it: an activation, a convolution, or a product with a bias.
  bool often_staged = false;

  // The result has 16 bits or fewer.
  bool narrow = false;

  enum class Bench {
    kOtherBackend,  // Such as a CPU, where the call ran on a GPU.
    kSameBackend,
    kSameKernel,  // The same backend, and it gave the same bits.
  };
  Bench bench = Bench::kOtherBackend;
  // The bench's own result is further off than one rounding explains.
  bool bench_is_staged = false;
};

enum class StagedAllowance {
  kRefused,
  kWithWarning,  // A result that meets only the staged allowance gets a warning.
  kIfNeeded,     // The ordinary allowance is tried first, so that the verdict names the tighter.
  kAlways,
};

StagedAllowance StagedAllowanceFor(const StagedCase& call);

}  // namespace probe
