#include "client/capture/record.h"

#include <atomic>
#include <deque>
#include <mutex>

#include "client/capture/alarm.h"
#include "client/capture/collectives.h"
#include "client/capture/host.h"
#include "client/capture/overflow_check.h"
#include "client/capture/precision.h"
#include "client/capture/readings.h"
#include "client/capture/sampler.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

constexpr size_t kMaxSpares = 32;

struct InFlight {
  std::mutex mutex;
  std::deque<Record::Pointer> records;  // Guarded by mutex.
  std::atomic<bool> any = false;        // Spares training on a CPU the lock.
};

InFlight& TheInFlight() {
  static auto* const in_flight = new InFlight;
  return *in_flight;
}

struct Spares {
  ~Spares() { gone = true; }
  std::vector<std::unique_ptr<Record>> records;
  static thread_local bool gone;
};

thread_local bool Spares::gone = false;
thread_local Spares spares;

// A DTensor's local shard requires no gradient, so only its name shows it to be a weight.
bool IsReplicatedWeight(const probe_tensor& entry) {
  return entry.sharding != 0 && entry.part == 0 &&
         Session::Get().Text(entry.sharding).find("KIND_REPLICATE") != std::string_view::npos;
}

}  // namespace

void Record::Recycle::operator()(Record* record) const {
  std::unique_ptr<Record> owned(record);
  if (Spares::gone || spares.records.size() == kMaxSpares) return;
  record->operands_.clear();
  record->ForgetReadings();
  record->tensors_.Reset({});
  spares.records.push_back(std::move(owned));
}

Record::Pointer Record::Begin(const Heading& heading, const Scope& scope) noexcept try {
  Session& session = Session::Get();
  const probe_settings& settings = session.settings();
  if (!heading.depth && (heading.kind == Kind::kOperator || !session.plan().modules))
    return nullptr;
  const Plan plan = session.plan();
  const bool sifted = plan.overflows && heading.kind != Kind::kSaved;
  if (sifted && (!heading.depth || OverflowLimitReached())) return nullptr;
  Pointer record(spares.records.empty() ? new Record : spares.records.back().release());
  if (!spares.records.empty()) spares.records.pop_back();
  record->session_ = &session;
  record->heading_ = heading;
  const bool held = record->heading_.held = heading.held || sifted;
  record->sifted_ = sifted;
  record->traced_ = plan.traces() && heading.kind == Kind::kOperator && !heading.on_dtensors;
  record->provenance_.Reset(scope, heading.depth.value_or(Depth::kGeometry), heading.communicates);
  record->scope_ = scope;
  record->in_results_ = record->abandoned_ = false;
  record->values_.clear();
  record->writes_.clear();
  record->parts_.clear();
  record->part_values_.clear();
  record->recomputation_ = record->traced_ ? Recomputation(scope, heading.random) : Recomputation();
  const bool in_api = heading.kind < Kind::kModule || heading.kind == Kind::kNestedOperator;
  record->call_ = {.sequence = heading.kind == Kind::kModule ? 0 : session.NextSequence(),
                   .step = session.step(),
                   .kind = static_cast<int32_t>(heading.kind),
                   .phase = static_cast<int32_t>(scope.phase(false)),
                   .op = heading.op,
                   .api = in_api ? scope.site.api : probe_label{},
                   .module = scope.site.module,
                   .outer = scope.outer,
                   .node = scope.node,
                   .frame = scope.site.frame};
  record->tensors_.Reset(
      {.depth = heading.depth.value_or(Depth::kGeometry),
       .judged = record->judged(),
       .held = held,
       .checksums = heading.checksums || record->recomputation_.needs_checksums() ||
                    (settings.checksums != 0 &&
                     (heading.kind != Kind::kOperator || settings.to_folder != 0 ||
                      settings.level == PROBE_L2 || heading.communicates)),
       // One call must not push the others, and its own first tensors, out of the ring.
       .room = held ? settings.recorder_bytes / 2 : INT64_MAX});
  return record;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void Record::Guarded(Part body) noexcept {
  // Another thread began or ended a check while this call ran.
  abandoned_ = abandoned_ || session_ != &Session::Get();
  if (abandoned_) return;
  const auto abandon = [this](int32_t reason, const char* detail) {
    abandoned_ = true;
    // The recorder keeps what it has room for, and the coverage shows how much that was.
    if (heading_.held && !sifted_ && reason == PROBE_GAP_QUEUE_FULL) return;
    probe_gap_of_kind(Session::Get().client(), reason, call_.kind, call_.step, detail);
  };
  const Unobserved unobserved;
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

bool Record::Takes(bool results) const {
  const probe_settings& settings = Session::Get().settings();
  if (!heading_.depth || settings.task == PROBE_STRUCTURE) return false;
  // A replay needs both halves, and the last three kinds have only one.
  const bool whole = (judged() && settings.to_folder == 0) || heading_.kind == Kind::kSaved ||
                     heading_.kind == Kind::kParameterGradients || heading_.kind == Kind::kState;
  return whole || (results ? settings.outputs : settings.inputs) != 0;
}

void Record::Arguments(Part add) noexcept {
  // What a collective gives is found through its arguments.
  if (Takes(false) || (heading_.communicates && Takes(true))) Guarded(add);
  call_.parameters_begin = call_.results_begin = values_.size();
  if (scope_.in_optimizer) {
    call_.phase = static_cast<int32_t>(scope_.phase(tensors_.any_requires_grad()));
  }
}

void Record::Parameters(Part add) noexcept {
  if (Takes(false)) Guarded(add);
  call_.results_begin = values_.size();
}

void Record::Early(bool for_results, Part read) noexcept {
  if (Takes(for_results)) Guarded(read);
}

void Record::Results(Part add) noexcept {
  in_results_ = true;
  if (!Takes(true)) return;
  Guarded([&] {
    AddWrites();
    add();
  });
}

void Record::Finish(Pointer record, End end) noexcept {
  if (record == nullptr) return;
  probe_call& call = record->call_;
  if (call.sequence == 0) call.sequence = Session::Get().NextSequence();
  const Heading& heading = record->heading_;
  const bool optimizer = call.phase == static_cast<int32_t>(Phase::kOptimizer);
  call.flags = (end == End::kRaised ? PROBE_CALL_RAISED : 0) |
               (heading.gradient ? PROBE_CALL_GRADIENT : 0) |
               (record->Takes(false) ? 0 : PROBE_CALL_OMITS_ARGUMENTS) |
               (record->Takes(true) && end != End::kUnfinished ? 0 : PROBE_CALL_OMITS_RESULTS) |
               (heading.depth ? 0 : PROBE_CALL_LEFT_OUT) |
               (record->scope_.clipping && optimizer ? PROBE_CALL_CLIPPING : 0) |
               (heading.held ? PROBE_CALL_HELD : 0);
  if (heading.gradient) call.phase = static_cast<int32_t>(Phase::kBackward);
  Record& self = *record;
  self.Guarded([&] {
    if (self.judged()) {
      call.precision = PrecisionOn(self.tensors_.device_type());
      call.precision.autocast = self.scope_.autocast;
    }
    self.tensors_.in_flight() ? TensorTable::MarkStreams() : self.Submit();
  });
  if (self.abandoned_) return;
  if (self.tensors_.in_flight()) {
    self.operands_.clear();
    InFlight& in_flight = TheInFlight();
    const std::lock_guard lock(in_flight.mutex);
    in_flight.records.push_back(std::move(record));
    in_flight.any = true;
  }
  SubmitFinished(false);
}

// Needs the lock of the records in flight.
bool Record::SubmitFront(bool wait) noexcept {
  InFlight& in_flight = TheInFlight();
  if (in_flight.records.empty()) return false;
  Record& oldest = *in_flight.records.front();
  bool later = false;
  oldest.Guarded([&] {
    later = !oldest.provenance_.Land(wait) || !oldest.tensors_.Land(wait);
    if (!later) oldest.Submit();
  });
  if (later) return false;
  in_flight.records.pop_front();
  in_flight.any = !in_flight.records.empty();
  return true;
}

bool Record::SubmitFinished(bool wait) noexcept {
  InFlight& in_flight = TheInFlight();
  if (!in_flight.any) return true;
  const std::lock_guard lock(in_flight.mutex);
  while (SubmitFront(wait)) {
  }
  return in_flight.records.empty();
}

bool Record::SubmitOldest() noexcept {
  const std::lock_guard lock(TheInFlight().mutex);
  return SubmitFront(/*wait=*/true);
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
  call_.parts = parts_.data();
  call_.part_count = parts_.size();
  call_.part_values = part_values_.data();
  call_.part_value_count = part_values_.size();
  if (sifted_) return SubmitIfOverflowing(heading_, call_);
  provenance_.Settle(call_);
  recomputation_.Settle(call_);
  Session& session = Session::Get();
  probe_submit(session.client(), &call_);
  if (heading_.held) Sampler::Get().NoteHeld(call_.sequence);
  if (session.plan().sampled) WatchForNonFinite(call_);
}

uint32_t Record::AddOperand(const at::Tensor& tensor, bool written) {
  if (!judged() && !heading_.communicates) return tensors_.Add(tensor, /*with_margins=*/false);
  // What a collective writes next to a tensor is not this call's doing.
  const bool margins =
      written && !heading_.communicates && !heading_.on_dtensors && !IsBeingReceived(tensor);
  const uint32_t position = tensors_.Add(tensor, margins);
  operands_.push_back({tensor, position, std::nullopt, written, margins});
  probe_tensor& entry = tensors_.at(position);
  // A buffer that a collective only fills may hold anything.
  const bool only_filled = written && heading_.communicates && !heading_.sends_buffers;
  if (traced_ && entry.storage != 0 && !only_filled &&
      provenance_.Consume(tensor, position, written) && written && !heading_.communicates) {
    entry.flags |= PROBE_TENSOR_WEIGHT;
  }
  if (traced_ && written && !heading_.communicates && IsReplicatedWeight(entry)) {
    entry.flags |= PROBE_TENSOR_WEIGHT;
  }
  return position;
}

void Record::NoteProduced(const at::Tensor& tensor, uint32_t position) {
  // What a registered API or a backend of c10d makes, it may go on to write in its own way.
  const bool own = heading_.communicates ||
                   ((scope_.in_api || scope_.in_backward) && CollectedTransfers() == nullptr);
  if (traced_ && own && !scope_.in_registered && heading_.depth != Depth::kGeometry &&
      tensors_.at(position).storage != 0) {
    provenance_.Produce(tensor, position);
  }
}

void Record::AddWrites() {
  if (operands_.empty()) return;
  Readings& readings = Readings::OfThisThread();
  // Reading every input twice would add a third to the flight recorder's cost.
  const bool look_again = !heading_.communicates && !heading_.held && !heading_.on_dtensors;
  for (Operand& operand : operands_) {
    if (!operand.written &&
        !(look_again && tensors_.MayHaveChanged(operand.before, operand.tensor)))
      continue;
    readings.Forget(operand.tensor);
    operand.after = tensors_.Add(operand.tensor, operand.margins);
    if (operand.subclass.defined()) DescribeSubclass(operand.subclass, *operand.after);
    writes_.push_back({operand.before, *operand.after, operand.written});
    if (operand.written) {
      NoteProduced(operand.tensor, *operand.after);
    } else if (traced_ && operand.tensor.is_cpu()) {
      Provenance::NoteWrite(operand.tensor);  // This call is blamed for it, and not the next.
    }
  }
}

uint32_t Record::AddResult(const at::Tensor& tensor) {
  for (const Operand& operand : operands_) {
    if (operand.written && operand.tensor.is_same(tensor)) return *operand.after;
  }
  // A kernel may return memory that it has written without saying so.
  if (judged()) Readings::OfThisThread().Forget(tensor);
  const uint32_t position = tensors_.Add(tensor, /*with_margins=*/false);
  NoteProduced(tensor, position);
  return position;
}

void Record::DescribeSubclass(const at::Tensor& subclass, uint32_t position) {
  const std::optional<uint32_t> sharding = ShardingOfDTensor(subclass);
  if (!sharding) return;
  tensors_.at(position).type = Session::Get().Intern("torch.distributed.tensor.DTensor");
  tensors_.at(position).sharding = *sharding;
}

probe_value Record::ValueOf(const at::Tensor& tensor, const Parameter& parameter, uint32_t type) {
  if (!tensor.defined()) return {PROBE_NONE, parameter.name};
  const auto add = [&](const at::Tensor& plain) {
    if (in_read_) return AddOnce(plain);
    return in_results_ ? AddResult(plain) : AddOperand(plain, parameter.written);
  };
  const bool subclass = tensor.key_set().has(c10::DispatchKey::Python);
  const uint32_t position = subclass ? add(Unwrapped(tensor)) : add(tensor);
  probe_tensor& entry = tensors_.at(position);
  entry.type = type;
  if (subclass) DescribeSubclass(tensor, position);
  if (subclass && parameter.written && heading_.on_dtensors) operands_.back().subclass = tensor;
  if (tensor.requires_grad()) entry.flags |= PROBE_TENSOR_REQUIRES_GRAD;
  return {PROBE_TENSOR, parameter.name, position};
}

size_t Record::Add(const probe_value& value) {
  values_.push_back(value);
  return values_.size() - 1;
}

void Record::AddArgumentsAgain() {
  for (size_t i = 0; i < call_.parameters_begin; ++i) {
    probe_value value = values_[i];
    if (value.kind == PROBE_TENSOR) {
      const auto operand = std::ranges::find(operands_, value.integer, &Operand::before);
      value.integer = operand->after.value_or(operand->before);
    }
    Add(value);
  }
}

void Record::Add(const c10::IValue& value, const Parameter& parameter) {
  Session& session = Session::Get();
  const auto add = [&](probe_value_kind kind, int64_t integer, double real = 0, double im = 0) {
    values_.push_back({kind, parameter.name, integer, real, im});
  };
  const auto add_items = [&](const auto& items) {
    add(PROBE_LIST, items.size());
    for (const c10::IValue& item : items) Add(item, parameter);
  };
  if (value.isNone()) {
    add(PROBE_NONE, 0);
  } else if (value.isTensor()) {
    Add(ValueOf(value.toTensor(), parameter));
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
  } else if (const char* reduction = heading_.communicates ? ReductionName(value) : nullptr) {
    add(PROBE_TEXT, session.Intern(reduction));
  } else {
    add(PROBE_OPAQUE, session.Intern(value.tagKind()));
  }
}

}  // namespace probe::capture
