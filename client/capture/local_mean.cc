#include "client/capture/local_mean.h"

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include <ATen/core/Reduction.h>

#include "client/capture/dtensor_call.h"
#include "client/capture/scope.h"

namespace probe::capture {
namespace {

struct LocalMean {
  OperatorInfo info;
  Scope scope;
  std::vector<c10::IValue> arguments;
  std::vector<c10::IValue> results;
  int64_t writes = 0;  // As WritesTo had it when the call returned.
};

// Grows whenever one of the call's tensors is written in place.
int64_t WritesTo(const LocalMean& mean) {
  int64_t writes = 0;
  for (const auto* values : {&mean.arguments, &mean.results}) {
    for (const c10::IValue& value : *values) {
      const bool counted =
          value.isTensor() && value.toTensor().defined() && !value.toTensor().is_inference();
      if (counted) writes += value.toTensor()._version();
    }
  }
  return writes;
}

std::atomic<bool> following_means = false;
// Owned. It has no destructor to run as a thread ends, which may be after Python has.
thread_local LocalMean* kept_mean = nullptr;

std::unique_ptr<LocalMean> TakeKeptMean() {
  return std::unique_ptr<LocalMean>(std::exchange(kept_mean, nullptr));
}

bool TakesMean(const OperatorInfo& info, c10::ArrayRef<const c10::IValue> arguments) {
  const c10::FunctionSchema& schema = info.handle.schema();
  if (!schema.name().starts_with("aten::") || schema.is_mutable()) return false;
  const std::optional<int> reduction = schema.argumentIndexWithName("reduction");
  return schema.name() == "aten::mean" || (reduction && arguments[*reduction].isInt() &&
                                           arguments[*reduction].toInt() == at::Reduction::Mean);
}

}  // namespace

void FollowLocalMeans(bool on) {
  following_means = on;
  if (!on) TakeKeptMean();
}

void BeforeLocalOperator(const OperatorInfo& info, c10::ArrayRef<const c10::IValue> arguments) {
  if (!following_means.load(std::memory_order_relaxed)) return;
  const Scope& scope = CurrentScope();
  const bool forward = !scope.in_backward && !scope.in_optimizer;
  const bool mean = forward && TakesMean(info, arguments);
  // One with no results is that of a call which raised.
  if (mean || !forward || (kept_mean != nullptr && kept_mean->results.empty())) TakeKeptMean();
  if (!mean) return;
  kept_mean =
      new LocalMean{info, scope, std::vector<c10::IValue>(arguments.begin(), arguments.end())};
}

void AfterLocalOperator(c10::ArrayRef<c10::IValue> results) {
  if (!following_means.load(std::memory_order_relaxed) || kept_mean == nullptr ||
      !kept_mean->results.empty()) {
    return;
  }
  const size_t count = kept_mean->info.handle.schema().returns().size();
  if (results.size() >= count) kept_mean->results = results.slice(results.size() - count).vec();
  kept_mean->writes = WritesTo(*kept_mean);
}

void RecordMeanOfWholes(const at::Tensor& mean, const WholeOf& whole_of) {
  const std::unique_ptr<LocalMean> local = TakeKeptMean();
  if (local == nullptr || local->results.empty() || !local->results[0].isTensor() ||
      !local->results[0].toTensor().is_alias_of(mean) || local->writes != WritesTo(*local)) {
    return;
  }
  const auto make_whole = [&](c10::IValue& value, const std::string& role) {
    if (!value.isTensor() || !value.toTensor().defined()) return true;
    value = whole_of(value.toTensor(), role);
    return value.toTensor().defined();
  };
  const std::vector<c10::Argument>& names = local->info.handle.schema().arguments();
  for (size_t i = 0; i < names.size(); ++i) {
    if (!make_whole(local->arguments[i], names[i].name())) return;
  }
  for (size_t i = 0; i < local->results.size(); ++i) {
    if (!make_whole(local->results[i], "output " + std::to_string(i))) return;
  }
  const ScopeGuard where_it_ran(local->scope);
  const c10::ArrayRef<const c10::IValue> arguments(local->arguments.data(),
                                                   local->arguments.size());
  const auto call = DTensorCall::Begin(local->info, arguments);
  if (call != nullptr) call->Finish(local->results);
}

}  // namespace probe::capture
