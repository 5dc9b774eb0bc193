// Keeps torch.compile away from the Python code that capture itself runs. Needs the GIL.
#pragma once

#include <pybind11/pybind11.h>

namespace probe::capture {

// Gives the thread another callback of Dynamo's for a while. With None, Dynamo leaves frames alone.
class DynamoCallback {
 public:
  explicit DynamoCallback(pybind11::handle callback) : before_(Set(callback)) {}
  ~DynamoCallback() {
    const pybind11::error_scope kept;
    Set(before_);
  }
  DynamoCallback(const DynamoCallback&) = delete;
  DynamoCallback& operator=(const DynamoCallback&) = delete;

  pybind11::handle before() const { return before_; }

 private:
  static pybind11::object Set(pybind11::handle callback) {
    static PyObject* const set =
        pybind11::object(
            pybind11::module_::import("torch._C._dynamo.eval_frame").attr("set_eval_frame"))
            .release()
            .ptr();
    PyObject* before = PyObject_CallOneArg(set, callback.ptr());
    if (before != nullptr) return pybind11::reinterpret_steal<pybind11::object>(before);
    PyErr_Clear();
    return pybind11::none();
  }

  const pybind11::object before_;
};

}  // namespace probe::capture
