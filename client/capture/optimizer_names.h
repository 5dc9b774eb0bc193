// Names the tensors of an optimizer's state while that optimizer steps. Everything here needs the
// GIL.
#pragma once

#include <pybind11/pybind11.h>

namespace probe::capture {

// It lives for as long as one call of `step`. Methods may throw what torch throws.
class OptimizerNames {
 public:
  explicit OptimizerNames(PyObject* optimizer) noexcept;
  ~OptimizerNames() { current_ = outer_; }
  OptimizerNames(const OptimizerNames&) = delete;
  OptimizerNames& operator=(const OptimizerNames&) = delete;

  // Names what the thread's stepping optimizer has added to its state since the last call. An
  // optimizer makes its state within its first step, so this is called before each API there.
  static void Update();

 private:
  void NameNewState();

  static inline thread_local OptimizerNames* current_ = nullptr;

  OptimizerNames* const outer_;
  pybind11::object state_;  // A dict from each parameter to a dict. Null if there is none.
  // The last entry that was named: its place in `state_`, its dict, and the sizes of both then.
  Py_ssize_t last_place_ = 0;
  pybind11::object last_;
  std::pair<Py_ssize_t, Py_ssize_t> sizes_{0, 0};
};

}  // namespace probe::capture
