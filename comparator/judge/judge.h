// Gives one recorded call its verdict. docs/verdicts.md describes the whole rule.
#pragma once

#include <optional>
#include <string>

#include "comparator/judge/expectation.h"
#include "comparator/judge/reference.h"

namespace probe {

struct JudgeOptions {
  c10::Device bench = c10::kCPU;
  Extensions extensions;
  v1::Policy policy;
  // If set, a failing call's tensors are saved; see SaveErrorData.
  std::string error_data_prefix;
  // If set, the judgement comes with an expectation, where the call can have one.
  ChunkSink explain;
  // Gives a kernel nothing but the recorded shapes and arguments, and so finds no axes, and only
  // those causes that need no variant. For a call that has crashed once already.
  bool cautious = false;
  // Set for a call on whole tensors that stands for one on DTensors.
  const Joining* joining = nullptr;
  // If set, is shown the tensors behind the verdict of a call that has values, or of each part of a
  // large one; see SlotsOf for `first_item`. There is no examination where no reference ran. It
  // must not throw.
  std::function<void(const Recording&, const Examination*, int first_item, const v1::Verdict&)>
      inspect;
};

struct Judgement {
  v1::Verdict verdict;
  std::optional<v1::Expectation> expectation;
  absl::Status error_data;
  // Any NaN or infinity in the results lies in memory that the kernel does not write.
  bool finite_where_written = false;
};

// `call` is valid and resolved. Never throws: a call that cannot be checked gets `skip`. Unless the
// thread has an IsolatedTorchState, it changes torch's default dtype while it runs, so use one
// thread. A kernel may still crash the process.
Judgement Judge(const v1::Call& call, const ContentReader& read, const JudgeOptions& options);

}  // namespace probe
