// Builds the record of one call.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include "client/capture/place.h"
#include "client/capture/provenance.h"
#include "client/capture/recomputation.h"
#include "client/capture/scope.h"
#include "client/capture/tensor_table.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

struct Parameter {
  // Enumerations reach a callback as integers; only the schema tells them apart.
  enum class Kind { kPlain, kDType, kLayout, kMemoryFormat };
  uint32_t name = 0;
  Kind kind = Kind::kPlain;
  bool written = false;
};

// Use: Begin; Arguments; run the call; Parameters; Results; Finish. Any of the middle three may be
// left out. Those five never throw: a call that cannot be recorded is counted as a gap. Not
// thread-safe.
class Record {
 public:
  // The numbers of v1::Call::Kind.
  enum class Kind : int32_t {
    kOperator = 1,
    kApi,
    kFunction,
    kModule,
    kParameterGradients,
    kSaved,
    kNestedOperator,
    kState = 9,
  };

  struct Heading {
    Kind kind = Kind::kOperator;
    probe_label op{};
    std::optional<Depth> depth;  // Nothing: the call is left out, and only its name is recorded.
    bool gradient = false;
    bool held = false;           // It goes to the flight recorder.
    bool communicates = false;   // Its tensors are written later, by another thread.
    bool sends_buffers = false;  // It communicates what it then overwrites, as an all-reduce does.
    bool random = false;         // Its operator may draw random numbers.
    bool on_dtensors = false;    // It only leads to other calls, which touch the memory.
    bool checksums = false;      // Whatever the config says.
  };

  // Records are reused, and then allocate nothing.
  struct Recycle {
    void operator()(Record* record) const;
  };
  using Pointer = std::unique_ptr<Record, Recycle>;

  // Null if it would tell nothing: the call is left out, at a level that has no tree.
  static Pointer Begin(const Heading& heading, const Scope& scope) noexcept;

  // `add` calls the Add methods. It is not run for a part that the config leaves out.
  using Part = c10::function_ref<void()>;
  void Arguments(Part add) noexcept;
  void Parameters(Part add) noexcept;
  // First reads the arguments that the call has written.
  void Results(Part add) noexcept;
  // For values that come before their place is known: `read` calls ValueOf.
  void Early(bool for_results, Part read) noexcept;

  enum class End { kReturned, kRaised, kUnfinished };
  // Submits the record: at once, or, if a device has yet to deliver its tensors, from a later
  // SubmitFinished.
  static void Finish(Pointer record, End end = End::kReturned) noexcept;
  // Submits the records whose tensors have arrived; with `wait`, all of them. Returns whether
  // none is left. Thread-safe, as the next.
  static bool SubmitFinished(bool wait) noexcept;
  // Waits for the oldest such record, and submits it. Returns false if there is none, or if a
  // device graph is being recorded.
  static bool SubmitOldest() noexcept;

  // The next four are for a region, which reads its values whenever they come by, and later says
  // what they are. Adding such values as arguments or results reads nothing again.
  using Values = std::vector<probe_value>;
  // What `add` has added; nothing if the record has been given up.
  Values Read(Part add) noexcept;
  // Notes a write to a tensor that was read as `before`, if it is `declared` or has happened.
  // Returns the tensor as it is now.
  probe_value ReadAgain(const probe_value& before, const at::Tensor& tensor,
                        bool declared) noexcept;
  // Until this is called, Read takes each tensor only once.
  void ForgetReadings() { read_.clear(); }
  // `kind` is a v1::Part::Kind.
  static constexpr int32_t kOperatorPart = 1;
  void AddPart(int32_t kind, uint32_t name, const Values& arguments, const Values& results);

  // The tensors that a forward call has read, and its parts. The tensors'
  // bytes are not held: they have been sent.
  class Memory;
  // Null if the record has been given up.
  std::shared_ptr<const Memory> Remember() noexcept;
  // Makes that call's Values valid in this record, which has read nothing yet. Returns false if the
  // bytes are out of reach, because they went to another session.
  bool Recall(const Memory& memory) noexcept;
  // In place of Finish, for a record that was only there to be remembered.
  static void Discard(Pointer record) noexcept;

  // Returns the value's place, for SetItemCount.
  size_t Add(const probe_value& value);
  void SetItemCount(size_t place, int64_t count) { values_[place].integer = count; }
  void Add(const c10::IValue& value, const Parameter& parameter);
  // Adds each argument again, with its tensors as the call left them.
  void AddArgumentsAgain();
  // Reads the tensor now. `type` names what it stands for, if that is no torch tensor.
  probe_value ValueOf(const at::Tensor& tensor, const Parameter& parameter, uint32_t type = 0);

  size_t value_count() const { return values_.size(); }
  bool judged() const { return heading_.kind <= Kind::kApi; }
  void set_collective(const probe_collective& collective) { call_.collective = collective; }

 private:
  struct Operand {
    at::Tensor tensor;
    uint32_t before = 0;
    std::optional<uint32_t> after;
    bool written = false;
    bool margins = false;
    at::Tensor
        subclass;  // That wraps `tensor`, if it is written. The call may change its placements.
  };

  void Guarded(Part body) noexcept;
  bool Takes(bool results) const;
  uint32_t AddOperand(const at::Tensor& tensor, bool written);
  uint32_t AddOnce(const at::Tensor& tensor);
  uint32_t AddResult(const at::Tensor& tensor);
  void DescribeSubclass(const at::Tensor& subclass, uint32_t position);
  void NoteProduced(const at::Tensor& tensor, uint32_t position);
  void AddWrites();
  void Submit();
  static bool SubmitFront(bool wait) noexcept;

  const void* session_ = nullptr;  // That it was begun in.
  Heading heading_;
  Scope scope_;
  probe_call call_{};
  TensorTable tensors_;
  std::vector<probe_value> values_;
  std::vector<probe_write> writes_;
  std::vector<Operand> operands_;
  std::vector<probe_part> parts_;
  std::vector<probe_value> part_values_;
  std::unordered_map<Place, uint32_t, Place::Hash> read_;
  Provenance provenance_;
  Recomputation recomputation_;
  bool traced_ = false;  // Its tensors' provenance is followed.
  bool sifted_ = false;  // It is submitted only if it overflows.
  bool in_results_ = false;
  bool in_read_ = false;
  bool abandoned_ = false;
};

}  // namespace probe::capture
