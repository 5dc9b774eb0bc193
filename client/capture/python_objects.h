// Puts Python's values into a record, as msprobe describes them. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <Python.h>
#include <c10/util/FunctionRef.h>
#include <pybind11/pybind11.h>

#include "client/capture/record.h"

namespace probe::capture {

// The arguments of a call, in whichever of CPython's conventions they came. All are borrowed.
struct PythonArguments {
  PyObject* self = nullptr;  // If it is not among the positional ones.
  std::span<PyObject* const> positional;
  PyObject* names = nullptr;     // A tuple; their values follow the positional ones.
  PyObject* keywords = nullptr;  // Or a dict.

  // The name is null for a positional argument.
  void ForEach(c10::function_ref<void(PyObject* name, PyObject* value)> visit) const;
};

std::pair<pybind11::tuple, pybind11::dict> ToTupleAndDict(const PythonArguments& arguments);

// The three that follow may throw. With `written`, the tensors are read again after the call.
void AddArguments(Record& record, const PythonArguments& arguments, bool written = false);
// A plain tuple gives a result for each item.
void AddResults(Record& record, PyObject* result);
void AddValue(Record& record, PyObject* value, const Parameter& parameter);

// The id of a str, or of another key's text. 0 once the job's strings have taken too much memory.
uint32_t NameOf(PyObject* text);

// Those within containers too, in order.
void FindTensorsThatRequireGrad(PyObject* value, std::vector<at::Tensor>& found);
// The value itself, or the first item of its first item...; null if that is no tensor.
const at::Tensor* FirstTensor(PyObject* value);

}  // namespace probe::capture
