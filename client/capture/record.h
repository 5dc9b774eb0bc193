// Builds the record of one call from torch's values.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include "client/capture/tensor_table.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

// How much of a call's tensors is read.
enum class Depth { kGeometry, kValues };

struct Parameter {
  // Enumerations reach a callback as integers; only the schema tells them apart.
  enum class Kind { kPlain, kDType, kLayout, kMemoryFormat };
  uint32_t name = 0;
  Kind kind = Kind::kPlain;
  bool written = false;
};

// Use: Begin, run the call, End. It can be used again, and then allocates nothing. Neither method
// throws: a call that cannot be recorded is counted as a gap. Not thread-safe; the caller sets
// InsideKernel around both.
class Record {
 public:
  // The numbers of v1::Call::Kind.
  enum class Kind : int32_t { kOperator = 1, kApi = 2 };

  // Takes the arguments as they are now, and the thread's scope.
  void Begin(Kind kind, probe_label op, Depth depth, c10::ArrayRef<Parameter> parameters,
             c10::ArrayRef<const c10::IValue> arguments) noexcept;

  // Takes the results and whatever the call wrote, and submits the record: at once, or, if a device
  // has yet to deliver its tensors, from a later SubmitFinished.
  void End(c10::ArrayRef<c10::IValue> results, bool raised) noexcept;

  // Submits the records whose tensors have arrived; with `wait`, all of them. Thread-safe.
  static void SubmitFinished(bool wait) noexcept;

 private:
  struct Operand {
    at::Tensor tensor;
    uint32_t before = 0;
    std::optional<uint32_t> after;
    bool written = false;
  };

  template <typename Body>
  void Guarded(Body body) noexcept;
  void AddValue(const c10::IValue& value, const Parameter& parameter, bool result);
  uint32_t AddOperand(const at::Tensor& tensor, bool written);
  uint32_t AddResult(const at::Tensor& tensor);
  void AddWrites();
  void Submit();

  probe_call call_{};
  TensorTable tensors_;
  std::vector<probe_value> values_;
  std::vector<probe_write> writes_;
  std::vector<Operand> operands_;
  bool abandoned_ = false;
};

}  // namespace probe::capture
