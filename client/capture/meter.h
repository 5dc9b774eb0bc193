// Takes the monitor's figures of tensors, and of the gradients at the edges of modules.
//
// Host memory is read at once. On a device the reductions are only queued, and their results stay
// there until they are fetched together.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include "client/capture/module_backward.h"

namespace probe::capture {

// Two numbers that combine by their maximum, and then some that add up. Of statistics they are the
// fields of probe_statistics, with the minimum negated, and the count of elements near zero, which
// is NaN if they were not counted. Nothing if the values cannot be read.
using Row = std::variant<std::monostate, std::vector<double>, at::Tensor>;

// Thread-safe. Nothing here needs the GIL, but for a tensor subclass.
class Meter : public std::enable_shared_from_this<Meter> {
 public:
  struct Measurement {
    Row row;
    uint64_t order = 0;  // Rises with each one.
    c10::ScalarType dtype = c10::ScalarType::Undefined;
    std::vector<int64_t> shape;
  };
  struct Gradient {
    int64_t token;
    Measurement measurement;
  };

  // Elements smaller in size than this are counted; NaN: none are.
  void set_near_zero(double limit) { near_zero_ = limit; }

  // These throw what a device does. Of a subclass that wraps a tensor, that tensor is measured.
  Measurement Measure(const at::Tensor& tensor);
  // The row's sum is that of sign(a) * sign(b). Both have the same number of elements.
  Measurement SignAgreement(const at::Tensor& a, const at::Tensor& b);
  // The rows' sums are the bins of common/base/counts.h: the update's, then the ratio's. `step` is
  // one number, on the host or on the moments' device.
  std::pair<Measurement, Measurement> AdamBins(const at::Tensor& m, const at::Tensor& v,
                                               const at::Tensor& step, double beta1, double beta2,
                                               double epsilon);

  // Has the gradients of a module's call measured. Each input and output has a token, which is
  // negative if its gradient is not wanted.
  void Watch(ModuleEdges& edges, const std::vector<at::Tensor>& outputs,
             std::vector<int64_t> input_tokens, std::vector<int64_t> output_tokens);
  // How often a backward pass has reached such a call.
  uint64_t arrivals() const { return arrivals_; }
  // Those measured since the last call, and why one could not be, if so.
  std::pair<std::vector<Gradient>, std::string> TakeGradients();
  // What is being watched no longer is.
  void EndStep() { ++turn_; }

  // Has each device's current stream wait for the others on which rows were made.
  void JoinStreams();

 private:
  class Watcher;

  Measurement Describe(const at::Tensor& tensor);
  // Whether the values can be read now. Notes the stream that would read them.
  bool Admit(const at::Tensor& tensor);

  std::atomic<double> near_zero_ = NAN;
  std::atomic<uint64_t> order_ = 0;
  std::atomic<uint64_t> arrivals_ = 0;
  std::atomic<uint64_t> turn_ = 0;

  std::mutex mutex_;
  std::vector<Gradient> gradients_;  // Guarded by mutex_, as the rest.
  std::string problem_;
  std::vector<c10::Stream> streams_;
};

// A copy to the host that nothing waits for until its values are wanted.
class Fetch {
 public:
  explicit Fetch(const at::Tensor& tensor);

  bool Arrived() const { return !event_ || event_->query(); }
  // Blocks until it has.
  at::Tensor Wait() const;

 private:
  at::Tensor host_;
  std::optional<c10::Event> event_;
};

}  // namespace probe::capture
