#include "client/capture/dtensor_call.h"

#include <algorithm>
#include <string>

#include "client/capture/host.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

thread_local bool in_dtensor_call = false;

// A shard that a collective has yet to deliver is waited for inside the call.
bool AwaitsCollective(c10::ArrayRef<const c10::IValue> arguments) {
  bool awaits = false;
  for (const c10::IValue& argument : arguments) {
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      awaits = awaits || Unwrapped(tensor).key_set().has(c10::DispatchKey::Python);
    });
  }
  return awaits;
}

std::optional<uint32_t> AskAboutCall(const OperatorInfo& info,
                                     c10::ArrayRef<const c10::IValue> arguments) {
  at::Tensor subclass;
  for (const c10::IValue& argument : arguments) {
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      if (!subclass.defined() && tensor.key_set().has(c10::DispatchKey::Python)) subclass = tensor;
    });
  }
  return subclass.defined() ? WhyDTensorCallIsNotPlain(info.handle.schema().name(), subclass)
                            : std::nullopt;
}

}  // namespace

std::unique_ptr<DTensorCall> DTensorCall::Begin(const OperatorInfo& info,
                                                c10::ArrayRef<const c10::IValue> arguments) noexcept
    try {
  Session& session = Session::Get();
  if (in_dtensor_call || info.dtensor_counter == 0 || !session.plan().traces() || session.local() ||
      session.settings().to_folder != 0) {
    return nullptr;
  }
  const Scope& scope = CurrentScope();
  const Direction direction =
      scope.phase(false) == Phase::kBackward ? Direction::kBackward : Direction::kForward;
  if (!session.plan().bytes && *session.settings().tensor_list == nullptr) return nullptr;
  const std::optional<uint32_t> not_plain = AskAboutCall(info, arguments);
  if (!not_plain) return nullptr;
  const probe_label label = session.NextLabel(info.dtensor_counter);
  const std::optional<Depth> depth =
      DepthOf(MarksOfOperator(label, scope.site.api, direction, scope.site.marks), direction);
  if (depth != Depth::kBytes) return nullptr;
  Record::Pointer record =
      Record::Begin({.op = {info.name, label.index}, .depth = depth, .on_dtensors = true}, scope);
  if (record == nullptr) return nullptr;

  std::unique_ptr<DTensorCall> call(new DTensorCall(info, std::move(record), *not_plain));
  if (std::ranges::none_of(info.parameters, &Parameter::written) && AwaitsCollective(arguments)) {
    call->unread_.assign(arguments.begin(), arguments.end());
  } else {
    call->AddArguments(arguments);
  }
  return call;
} catch (const std::exception& error) {
  probe_gap(Session::Get().client(), PROBE_GAP_CAPTURE_ERROR, Session::Get().step(), error.what());
  return nullptr;
}

DTensorCall::DTensorCall(const OperatorInfo& info, Record::Pointer record, uint32_t not_plain)
    : parameters_(info.parameters),
      results_(info.handle.schema().returns().size()),
      not_plain_(not_plain),
      record_(std::move(record)) {
  in_dtensor_call = true;
}

DTensorCall::~DTensorCall() { in_dtensor_call = false; }

void DTensorCall::AddArguments(c10::ArrayRef<const c10::IValue> arguments) {
  record_->Arguments([&] {
    for (size_t i = 0; i < arguments.size(); ++i) record_->Add(arguments[i], parameters_[i]);
  });
}

void DTensorCall::Finish(c10::ArrayRef<c10::IValue> stack) noexcept {
  if (!unread_.empty())
    AddArguments(c10::ArrayRef<const c10::IValue>(unread_.data(), unread_.size()));
  record_->Parameters([&] {
    Session& session = Session::Get();
    record_->Add({PROBE_INTEGER, session.Intern("last_inside"),
                  static_cast<int64_t>(session.last_sequence())});
    if (not_plain_ != 0) record_->Add({PROBE_TEXT, session.Intern("not_plain"), not_plain_});
  });
  if (std::uncaught_exceptions() > exceptions_) {
    return Record::Finish(std::move(record_), Record::End::kRaised);
  }
  record_->Results([&] {
    for (const c10::IValue& result : stack.slice(stack.size() - std::min(stack.size(), results_))) {
      record_->Add(result, {});
    }
  });
  Record::Finish(std::move(record_));
}

}  // namespace probe::capture
