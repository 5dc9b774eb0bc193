// Records a stretch of the job as one call: a compiled graph, a Triton kernel, or one half of a
// custom autograd function. See v1::Part. What the stretch means is known only to Python, which
// reads the values and says what they are.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/ivalue.h>

#include "client/capture/judged_call.h"
#include "client/capture/operator_info.h"
#include "client/capture/record.h"

namespace probe::capture {

// Use it on one thread, and while it follows operators end it on that thread too.
class Region {
 public:
  // Told of each operator that reaches a kernel: before it with its arguments, and after it with
  // its results, unless it has raised. It must not throw.
  using Listener = std::function<void(const OperatorInfo& info, bool after,
                                      c10::ArrayRef<const c10::IValue> values)>;

  // Whether regions are recorded in this step. They need the bytes of their tensors.
  static bool Wanted();

  // Null if a filter or the budget leaves the call out. The budget goes by `arguments`, and takes
  // no part if there are none. `api` is the call's label, such as "Compiled.Block.forward".
  static std::unique_ptr<Region> Begin(std::string_view api, bool backward, Scope scope,
                                       c10::ArrayRef<const c10::IValue> arguments);
  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  // Must not be called after Finish or Discard.
  Record& record() { return *record_; }
  const Record::Heading& heading() const { return heading_; }
  bool open() const { return record_ != nullptr; }

  // Makes a part of each operator that the thread runs from now on, or stops that.
  void TakeOperators(bool on);
  // An empty listener stops it.
  void Listen(Listener listener);

  void Finish(const Record::Values& arguments, const Record::Values& results);
  void Discard();

  // For the observer. These cost one test on a thread that has no region.
  static bool AnyFollows();
  static void BeforeOperator(const OperatorInfo& info, c10::ArrayRef<const c10::IValue> arguments);
  static void AfterOperator(const OperatorInfo& info, c10::ArrayRef<c10::IValue> results);

 private:
  // An operator whose results have yet to be read.
  struct Pending {
    uint32_t name = 0;
    Record::Values arguments;
    std::vector<std::pair<uint32_t, c10::IValue>> results;  // A written argument has its name.
  };

  Region(const Record::Heading& heading, Record::Pointer record);
  void OpenPart(const OperatorInfo& info, c10::ArrayRef<const c10::IValue> arguments);
  void ClosePart(const OperatorInfo& info, c10::ArrayRef<c10::IValue> results);
  void AddPart(const Pending& pending);

  const Record::Heading heading_;
  Record::Pointer record_;
  bool takes_operators_ = false;
  Listener listener_;
  std::optional<Pending> running_;
  std::vector<Pending> in_transit_;  // Collectives that nothing has waited for yet.
};

}  // namespace probe::capture
