// What a call should have given.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comparator/judge/invocation.h"
#include "comparator/judge/traits.h"

namespace probe {

// What a call that stands for a program should compute.
struct Meaning {
  Kernel reference;
  Kernel bench;  // The same in the job's own dtypes. May be empty.
  std::string description;
  Chain chain;
  // In float64, with another choice in each run of the roundings that the job may keep or drop.
  // Empty unless those are all the roundings that the job makes to 16 bits.
  Kernel rounded_at_random;
};

// Where the judge may find kernels beyond ATen. Only the server's own configuration fills this.
struct Extensions {
  // A user's reference for an operator or a registered API, by its recorded name. May be empty.
  std::function<std::optional<Kernel>(std::string_view name)> find_reference;
  // Whether a library that the user loaded defined this operator. May be empty.
  std::function<bool(std::string_view name)> is_loaded;
  // If set, it takes the place of any other kernel. Only the judge itself sets it.
  const Meaning* meaning = nullptr;
};

// The kernel that the bench runs for a call: ATen's or a loaded library's, and no other.
std::optional<Kernel> FindBenchKernel(const v1::Call& call, const Extensions& extensions);

// Runs on the CPU, on dense copies, in float64 where that exists and matters. It prefers the user's
// reference, then probe's own formula, then the operator's kernel.
class Reference {
 public:
  enum class Source { kUser, kFormula, kKernel, kProgram };

  // Throws CannotJudge if there is no kernel, or what the kernel throws. `recording` must outlive
  // it.
  Reference(const Recording& recording, const Traits& traits, const std::vector<Slot>& slots,
            const Extensions& extensions);

  const Recording& recording() const { return recording_; }
  const Outputs& outputs() const { return outputs_; }
  Source source() const { return source_; }
  bool wide() const { return wide_; }
  const std::string& description() const { return description_; }
  // Whether the kernel changed this operand.
  bool Wrote(uint32_t position) const;
  // After this, Wrote may be asked only about `slots`.
  void DropOperands(const std::vector<Slot>& slots) { probe::DropOperands(slots, outputs_); }

  // Fresh copies of the operands, to vary and pass to Run.
  Tensors Inputs() const { return recording_.Dense(wide_); }
  // Runs `variant`, a call that differs from the recorded one in values only. Nothing if it throws.
  std::optional<Outputs> Run(const v1::Call& variant, Tensors inputs) const;
  // The first line of what the latest such run threw; empty if none has.
  const std::string& last_error() const { return last_error_; }
  // The recorded call in the other of float64 and its own dtypes.
  std::optional<Outputs> RunInOtherWidth() const;

 private:
  void Compute();

  const Recording& recording_;
  Kernel kernel_;
  Source source_ = Source::kUser;
  bool wide_ = true;
  std::string description_;
  mutable std::string last_error_;
  Outputs outputs_;
  std::vector<int64_t> versions_;
};

}  // namespace probe
