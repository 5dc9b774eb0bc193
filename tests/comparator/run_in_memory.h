// A run that a test writes call by call, for the analyses to read.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/record/statistics.h"
#include "comparator/analysis/run_source.h"
#include "tests/comparator/named_call.h"

namespace probe {

// The elements of a float32 tensor with one dimension.
using Floats = std::vector<double>;

// Adds a tensor that has statistics and no bytes, and returns its position.
inline uint32_t AddFloats(v1::Call& call, const Floats& values) {
  Statistics sums;
  for (const double value : values) sums.Add(value);
  v1::Tensor& tensor = *call.add_tensors();
  tensor.set_dtype(v1::DTYPE_FLOAT32);
  tensor.add_shape(std::ssize(values));
  tensor.add_strides(1);
  v1::Statistics& statistics = *tensor.mutable_statistics();
  statistics.set_min(sums.min <= sums.max ? sums.min : 0);
  statistics.set_max(sums.min <= sums.max ? sums.max : 0);
  statistics.set_sum(sums.sum);
  statistics.set_sum_of_squares(sums.sum_of_squares);
  statistics.set_nan_count(sums.nan_count);
  statistics.set_positive_infinity_count(sums.positive_infinity_count);
  statistics.set_negative_infinity_count(sums.negative_infinity_count);
  return call.tensors_size() - 1;
}

// As NamedCall, with tensors as its first arguments and as its results.
inline v1::Call CallOn(const std::string& name, const std::vector<Floats>& inputs,
                       const std::vector<Floats>& outputs, const std::string& more = "") {
  v1::Call call = NamedCall(name);
  for (const Floats& input : inputs) {
    const uint32_t position = AddFloats(call, input);
    call.add_arguments()->mutable_value()->set_tensor(position);
  }
  for (const Floats& output : outputs) {
    const uint32_t position = AddFloats(call, output);
    call.add_results()->set_tensor(position);
  }
  call.set_phase(v1::PHASE_FORWARD);
  call.MergeFrom(FromText<v1::Call>(more));
  return call;
}

// One attempt of rank 0. The calls get their sequence numbers, and operators their indexes, in
// order.
class RunInMemory : public RunSource {
 public:
  explicit RunInMemory(const std::vector<v1::Call>& calls, const std::string& level = "L1") {
    std::map<std::pair<uint64_t, std::string>, uint32_t> uses;
    SourceAttempt& attempt = attempts_.emplace_back();
    attempt.environment.set_level(level);
    for (v1::Call call : calls) {
      call.set_sequence(++attempt.records);
      if (call.kind() == v1::Call::KIND_OPERATOR) {
        call.mutable_op()->set_index(uses[{call.step(), call.op().name().text()}]++);
      }
      steps_[call.step()].push_back(call);
    }
    for (const auto& [step, _] : steps_) attempt.steps.push_back(step);
  }

  const std::string& name() const override { return name_; }
  const std::vector<SourceAttempt>& attempts() const override { return attempts_; }
  v1::Completeness completeness() const override { return {}; }
  absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt&, uint64_t step) override {
    return std::make_unique<Cursor>(steps_.at(step));
  }

 private:
  class Cursor : public CallCursor {
   public:
    explicit Cursor(const std::vector<v1::Call>& calls) : calls_(calls) {}

    absl::StatusOr<bool> Next(v1::Call& call) override {
      if (next_ == calls_.size()) return false;
      call = calls_[next_++];
      return true;
    }
    absl::StatusOr<std::vector<v1::Frame>> Stack(const v1::Call&) override {
      return std::vector<v1::Frame>();
    }
    absl::StatusOr<std::string> Bytes(v1::Call&, uint32_t) override {
      return absl::NotFoundError("it has only statistics");
    }

   private:
    const std::vector<v1::Call>& calls_;
    size_t next_ = 0;
  };

  const std::string name_ = "run";
  std::vector<SourceAttempt> attempts_;
  std::map<uint64_t, std::vector<v1::Call>> steps_;
};

}  // namespace probe
