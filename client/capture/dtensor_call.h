// Records a dispatcher call on DTensors, which the server judges together with the other ranks'.
// The local calls inside it are recorded as any others. See common/record/across_ranks.h.
#pragma once

#include <memory>
#include <vector>

#include "client/capture/operator_info.h"
#include "client/capture/record.h"

namespace probe::capture {

// It lives from the start of the call to its end, on the call's thread.
class DTensorCall {
 public:
  // For a call that goes to a tensor subclass. Null unless that is DTensor, no such call is around
  // this one, and the step is sent whole, with its tensors, to a server. Never throws.
  static std::unique_ptr<DTensorCall> Begin(const OperatorInfo& info,
                                            c10::ArrayRef<const c10::IValue> arguments) noexcept;
  ~DTensorCall();
  DTensorCall(const DTensorCall&) = delete;
  DTensorCall& operator=(const DTensorCall&) = delete;

  // The call's results are the last of `stack`.
  void Finish(c10::ArrayRef<c10::IValue> stack) noexcept;

 private:
  DTensorCall(const OperatorInfo& info, Record::Pointer record, uint32_t not_plain);
  void AddArguments(c10::ArrayRef<const c10::IValue> arguments);

  // Copied, since a custom operator may be removed while the call runs.
  const std::vector<Parameter> parameters_;
  const size_t results_;
  const uint32_t not_plain_;
  const int exceptions_ = std::uncaught_exceptions();
  Record::Pointer record_;
  std::vector<c10::IValue> unread_;  // The arguments, if they can be read only after the call.
};

}  // namespace probe::capture
