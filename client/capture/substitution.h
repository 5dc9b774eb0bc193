// Handler `fix` for operators: puts the reference's values in the place of a call's own.
//
// An observer cannot change what a call returns, but it holds the very tensors. So the kernel runs
// and is recorded as ever, and then what it returned or wrote is overwritten. Strides, aliasing and
// autograd's nodes stay the kernel's, and dispatch is as it was for every other operator. The
// reference comes from another process, where no kernel of the job's has been replaced.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Generator.h>

#include "client/capture/operator_info.h"
#include "client/capture/record.h"

namespace probe::capture {

// At most once, before capture starts. A name is an operator's, with or without its overload; a
// registered API's; or that of one of torch's APIs, for all the operators under it. `socket` leads
// to the worker, and must stay open.
void Substitute(const std::vector<std::string>& names, int socket);

// For each name, how many calls were overwritten, and how many could not be. Thread-safe.
std::vector<std::pair<uint64_t, uint64_t>> SubstitutionCounts();

// One call, from before it runs.
class Substitution {
 public:
  // Null unless the call is one of those named.
  static std::unique_ptr<Substitution> ForOperator(const OperatorInfo& info, const Scope& scope,
                                                   c10::ArrayRef<const c10::IValue> arguments);
  // The caller goes on to give each argument to AddArgument.
  static std::unique_ptr<Substitution> ForRegisteredApi(uint32_t name);
  void AddArgument(const c10::IValue& value);

  // `record` has the call's results. Blocks until the worker answers, for ten minutes at most. If
  // there is no reference the call's own values stay, and that is reported once.
  void Finish(Record::Pointer record, c10::ArrayRef<c10::IValue> results) noexcept;

  // For a call that raised, whose tensors must not stay in the transport.
  static void Discard(Record::Pointer record) noexcept;

 private:
  explicit Substitution(size_t entry) : entry_(entry) {}
  void Apply(const std::vector<std::string>& answer, c10::ArrayRef<c10::IValue> results);

  const size_t entry_;
  std::vector<at::Tensor> operands_;
  std::optional<at::Generator> generator_;  // The CPU's that the call may draw from.
  at::Tensor generator_state_;
};

}  // namespace probe::capture
