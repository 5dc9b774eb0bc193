// Lets the judge and its references run inside a training process, and leave no trace there.
#pragma once

#include <memory>

namespace probe {

// While one exists, the calling thread has the torch state of a new thread, whatever the job has
// set: no autocast, inference mode, dispatch or function mode, functorch layer or profiler. Its
// operators reach no observer and warn nobody.
//
// torch's default dtype is the whole process's, and other threads may be training. So these
// kernels are not run under another, and are given float64 through their arguments instead. With
// that, several threads may judge at once.
class IsolatedTorchState {
 public:
  IsolatedTorchState();
  ~IsolatedTorchState();
  IsolatedTorchState(const IsolatedTorchState&) = delete;
  IsolatedTorchState& operator=(const IsolatedTorchState&) = delete;

  // On the calling thread.
  static bool Present();

 private:
  struct Guards;
  const std::unique_ptr<Guards> guards_;
};

}  // namespace probe
