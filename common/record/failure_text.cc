#include "common/record/failure_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/record/verdict_text.h"

namespace probe {
namespace {

std::string_view PhaseText(v1::Phase phase) {
  switch (phase) {
    case v1::PHASE_BACKWARD:
      return "the backward pass";
    case v1::PHASE_RECOMPUTE:
      return "a recomputation";
    case v1::PHASE_OPTIMIZER:
      return "the optimizer";
    default:
      return "the forward pass";
  }
}

}  // namespace

std::string FailureText(const v1::Failure& failure) {
  std::string text =
      absl::StrCat(failure.op(), " failed in step ", failure.step(), " on rank ", failure.rank());
  // With no detail, the name of this cause would seem to blame the caller.
  if (failure.cause() == v1::CAUSE_WRONG_ARGUMENT) {
    absl::StrAppend(&text, " (the kernel acted on another value of an argument)");
  } else if (failure.cause() > v1::CAUSE_UNKNOWN) {
    absl::StrAppend(&text, " (", Spaced(Word(failure.cause())), ")");
  }
  absl::StrAppend(&text, ", in ", PhaseText(failure.phase()));
  if (!failure.module().empty()) absl::StrAppend(&text, " of ", failure.module());
  if (!failure.source().empty()) absl::StrAppend(&text, " at ", failure.source());
  if (!failure.tensors().empty())
    absl::StrAppend(&text, ", on ", absl::StrJoin(failure.tensors(), ", "));
  text += ".";
  if (failure.has_last_passed_step())
    absl::StrAppend(&text, " It last passed in step ", failure.last_passed_step(), ".");
  if (!failure.known_inaccuracy().empty()) text += " This is a known inaccuracy of PyTorch.";
  return text;
}

}  // namespace probe
