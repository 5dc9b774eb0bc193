// Keeps what the server has asked of this rank until training comes for it.
#pragma once

#include <atomic>
#include <deque>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/transport/dictionary.h"
#include "client/transport/probe_transport.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// Thread-safe.
class Orders {
 public:
  // An order that has been heard before is ignored.
  void Hear(const v1::UploadResponse& response) {
    absl::MutexLock lock(mu_);
    if (response.has_control() && response.control().serial() != control_.serial()) {
      const v1::Control& order = response.control();
      if (order.mode() == v1::Control::MODE_UNSPECIFIED && order.budget() == 0 &&
          order.full_steps() == 0 && !order.send_recorder()) {
        control_.Clear();
      }
      if (order.mode() == v1::Control::MODE_OFF) control_.clear_full_steps();
      control_.MergeFrom(order);
      control_.clear_ranks();
    }
    failed_.insert(failed_.end(), response.failed_ops().begin(), response.failed_ops().end());
  }

  // An order from the rank itself.
  void Capture(uint32_t full_steps) {
    absl::MutexLock lock(mu_);
    if (control_.mode() == v1::Control::MODE_OFF) return;
    control_.set_full_steps(std::max(control_.full_steps(), full_steps));
  }

  // Those for one step.
  probe_orders Take(Dictionary& dictionary) {
    absl::MutexLock lock(mu_);
    probe_orders orders{.mode = control_.mode(),
                        .full_step = control_.full_steps() > 0,
                        .send_recorder = control_.send_recorder(),
                        .budget = control_.budget()};
    control_.set_full_steps(control_.full_steps() - orders.full_step);
    full_steps_taken_ += orders.full_step;
    control_.clear_send_recorder();
    for (; !failed_.empty() && orders.failed_count < std::size(orders.failed_ops);
         failed_.pop_front()) {
      orders.failed_ops[orders.failed_count++] = dictionary.Intern(failed_.front());
    }
    return orders;
  }

  uint64_t full_steps_taken() const { return full_steps_taken_; }

 private:
  std::atomic<uint64_t> full_steps_taken_ = 0;
  absl::Mutex mu_;
  v1::Control control_ ABSL_GUARDED_BY(mu_);
  std::deque<std::string> failed_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
