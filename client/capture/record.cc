#include "client/capture/record.h"

#include <atomic>
#include <deque>
#include <mutex>

#include "client/capture/precision.h"
#include "client/capture/scope.h"
#include "client/capture/session.h"
#include "common/torch_types.h"

namespace probe::capture {
namespace {

// Host memory that copies from devices may hold before training waits for the oldest.
constexpr int64_t kMaxBytesInFlight = int64_t{512} << 20;

struct InFlight {
  std::mutex mutex;
  std::deque<Record> records;     // Guarded by mutex.
  int64_t bytes = 0;              // Likewise.
  std::atomic<bool> any = false;  // Spares training on a CPU the lock.
};

InFlight& TheInFlight() {
  static auto* const in_flight = new InFlight;
  return *in_flight;
}

}  // namespace

template <typename Body>
void Record::Guarded(Body body) noexcept {
  if (abandoned_) return;
  const auto abandon = [this](int32_t reason, const char* detail) {
    abandoned_ = true;
    probe_gap(Session::Get().client(), reason, call_.step, detail);
  };
  try {
    body();
  } catch (const CannotRead& gap) {
    abandon(gap.reason, nullptr);
  } catch (const c10::Error& error) {
    abandon(PROBE_GAP_CAPTURE_ERROR, error.what_without_backtrace());
  } catch (const std::exception& error) {
    abandon(PROBE_GAP_CAPTURE_ERROR, error.what());
  }
}

void Record::Begin(Kind kind, probe_label op, Depth depth, c10::ArrayRef<Parameter> parameters,
                   c10::ArrayRef<const c10::IValue> arguments) noexcept {
  Session& session = Session::Get();
  const Scope& scope = CurrentScope();
  abandoned_ = false;
  call_ = {.sequence = session.NextSequence(),
           .step = session.step(),
           .kind = static_cast<int32_t>(kind),
           .op = op,
           .api = scope.site.api,
           .module = scope.site.module,
           .node = scope.node,
           .frame = scope.site.frame,
           .argument_count = static_cast<uint32_t>(arguments.size())};
  tensors_.Reset(depth == Depth::kValues);
  values_.clear();
  writes_.clear();
  Guarded([&] {
    TORCH_CHECK(arguments.size() == parameters.size(), "its arguments do not fit its schema");
    for (size_t i = 0; i < arguments.size(); ++i) AddValue(arguments[i], parameters[i], false);
    const bool requires_grad =
        std::any_of(operands_.begin(), operands_.end(),
                    [](const Operand& o) { return o.tensor.requires_grad(); });
    call_.phase = static_cast<int32_t>(scope.phase(requires_grad));
  });
}

void Record::End(c10::ArrayRef<c10::IValue> results, bool raised) noexcept {
  Guarded([&] {
    call_.raised = raised;
    if (!raised) {
      AddWrites();
      for (const c10::IValue& result : results) AddValue(result, {}, true);
    }
    call_.precision = PrecisionOn(tensors_.device_type());
    call_.precision.autocast = CurrentScope().autocast;
    operands_.clear();
    if (tensors_.bytes_in_flight() == 0) return Submit();
    tensors_.MarkStreams();
    InFlight& in_flight = TheInFlight();
    const std::lock_guard lock(in_flight.mutex);
    in_flight.bytes += tensors_.bytes_in_flight();
    in_flight.records.push_back(std::exchange(*this, {}));
    in_flight.any = true;
  });
  operands_.clear();
  if (!abandoned_) SubmitFinished(false);
}

void Record::SubmitFinished(bool wait) noexcept {
  InFlight& in_flight = TheInFlight();
  if (!in_flight.any) return;
  const std::lock_guard lock(in_flight.mutex);
  for (; !in_flight.records.empty(); in_flight.records.pop_front()) {
    Record& oldest = in_flight.records.front();
    const int64_t bytes = oldest.tensors_.bytes_in_flight();
    bool later = false;
    oldest.Guarded([&] {
      later = !oldest.tensors_.Land(wait || in_flight.bytes > kMaxBytesInFlight);
      if (!later) oldest.Submit();
    });
    if (later) return;
    in_flight.bytes -= bytes;
  }
  in_flight.any = false;
}

void Record::Submit() {
  // Whether a device changed an input is known only now.
  std::erase_if(writes_, [this](const probe_write& write) {
    return write.declared == 0 && tensors_.SameBytes(write.before, write.after);
  });
  tensors_.Export(call_);
  call_.values = values_.data();
  call_.value_count = values_.size();
  call_.writes = writes_.data();
  call_.write_count = writes_.size();
  probe_submit(Session::Get().client(), &call_);
}

uint32_t Record::AddOperand(const at::Tensor& tensor, bool written) {
  const uint32_t position = tensors_.Add(tensor, /*with_margins=*/written);
  operands_.push_back({tensor, position, std::nullopt, written});
  return position;
}

void Record::AddWrites() {
  for (Operand& operand : operands_) {
    if (!operand.written && !tensors_.MayHaveChanged(operand.before, operand.tensor)) continue;
    operand.after = tensors_.Add(operand.tensor, /*with_margins=*/operand.written);
    writes_.push_back({operand.before, *operand.after, operand.written});
  }
}

uint32_t Record::AddResult(const at::Tensor& tensor) {
  for (const Operand& operand : operands_) {
    if (operand.written && operand.tensor.is_same(tensor)) return *operand.after;
  }
  return tensors_.Add(tensor, /*with_margins=*/false);
}

void Record::AddValue(const c10::IValue& value, const Parameter& parameter, bool result) {
  Session& session = Session::Get();
  const auto add = [&](probe_value_kind kind, int64_t integer, double real = 0, double im = 0) {
    values_.push_back({kind, parameter.name, integer, real, im});
  };
  const auto add_items = [&](const auto& items) {
    add(PROBE_LIST, items.size());
    for (const c10::IValue& item : items) AddValue(item, parameter, result);
  };
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) {
    add(PROBE_NONE, 0);
  } else if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    add(PROBE_TENSOR, result ? AddResult(tensor) : AddOperand(tensor, parameter.written));
  } else if (value.isInt()) {
    switch (parameter.kind) {
      case Parameter::Kind::kDType:
        return add(PROBE_DTYPE, DTypeNumber(value.toScalarType()));
      case Parameter::Kind::kLayout:
        return add(PROBE_LAYOUT, value.toInt());
      case Parameter::Kind::kMemoryFormat:
        return add(PROBE_MEMORY_FORMAT, value.toInt());
      case Parameter::Kind::kPlain:
        return add(PROBE_INTEGER, value.toInt());
    }
  } else if (value.isDouble()) {
    add(PROBE_REAL, 0, value.toDouble());
  } else if (value.isBool()) {
    add(PROBE_BOOLEAN, value.toBool());
  } else if (value.isComplexDouble()) {
    add(PROBE_COMPLEX, 0, value.toComplexDouble().real(), value.toComplexDouble().imag());
  } else if (value.isString()) {
    add(PROBE_TEXT, session.Intern(value.toStringRef()));
  } else if (value.isDevice()) {
    add(PROBE_DEVICE, DeviceName(value.toDevice()));
  } else if (value.isList()) {
    add_items(value.toListRef());
  } else if (value.isTuple()) {
    add_items(value.toTupleRef().elements());
  } else {
    add(PROBE_OPAQUE, session.Intern(value.tagKind()));
  }
}

}  // namespace probe::capture
