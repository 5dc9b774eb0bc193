#include "client/capture/optimizer_names.h"

#include <torch/csrc/autograd/python_variable.h>

#include "client/capture/python_attribute.h"
#include "client/capture/python_objects.h"
#include "client/capture/tensor_names.h"

namespace probe::capture {

OptimizerNames::OptimizerNames(PyObject* optimizer) noexcept
    : outer_(std::exchange(current_, this)) {
  PyObject* state = OwnAttribute(optimizer, "state");
  if (state != nullptr && PyDict_Check(state))
    state_ = pybind11::reinterpret_borrow<pybind11::object>(state);
}

void OptimizerNames::Update() {
  if (current_ != nullptr && current_->state_) current_->NameNewState();
}

void OptimizerNames::NameNewState() {
  const auto sizes = [&] {
    return std::pair(PyDict_Size(state_.ptr()), last_ ? PyDict_Size(last_.ptr()) : 0);
  };
  if (sizes() == sizes_) return;
  PyObject* parameter = nullptr;
  PyObject* entry = nullptr;
  for (Py_ssize_t next = last_place_, place = next;
       PyDict_Next(state_.ptr(), &next, &parameter, &entry) != 0; place = next) {
    if (!THPVariable_Check(parameter) || !PyDict_Check(entry)) continue;
    last_place_ = place;
    last_ = pybind11::reinterpret_borrow<pybind11::object>(entry);
    PythonArguments{.keywords = entry}.ForEach([&](PyObject* key, PyObject* value) {
      if (!THPVariable_Check(value)) return;
      NamePart(THPVariable_Unpack(parameter), NameOf(key), THPVariable_Unpack(value));
    });
  }
  sizes_ = sizes();
}

}  // namespace probe::capture
