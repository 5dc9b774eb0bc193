// Python objects as IValues and back, for the two extension modules. Needs the GIL.
#pragma once

#include <ATen/core/ivalue.h>
#include <pybind11/pybind11.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/autograd/python_variable.h>

namespace probe {

// Tuples become lists, and a dtype its number. Whatever has no counterpart becomes a capsule, which
// holds nothing.
inline c10::IValue FromPython(pybind11::handle object, int depth = 0) {
  constexpr int kMaxDepth = 8;
  PyObject* raw = object.ptr();
  if (object.is_none()) return {};
  if (THPVariable_Check(raw)) return THPVariable_Unpack(raw);
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyComplex_Check(raw)) {
    return c10::complex<double>(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  }
  if (THPDtype_Check(raw)) return reinterpret_cast<THPDtype*>(raw)->scalar_type;
  if (THPDevice_Check(raw)) return reinterpret_cast<THPDevice*>(raw)->device;
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow == 0) return value;
  }
  if (PyUnicode_Check(raw)) {
    if (const char* text = PyUnicode_AsUTF8(raw)) return std::string(text);
    PyErr_Clear();
  }
  if ((PyList_Check(raw) || PyTuple_Check(raw)) && depth < kMaxDepth) {
    c10::impl::GenericList list(c10::AnyType::get());
    for (const pybind11::handle item : object) list.push_back(FromPython(item, depth + 1));
    return list;
  }
  return c10::IValue::make_capsule(c10::make_intrusive<torch::CustomClassHolder>());
}

inline pybind11::object ToPython(c10::ScalarType dtype) {
  return pybind11::reinterpret_borrow<pybind11::object>(
      reinterpret_cast<PyObject*>(torch::getTHPDtype(dtype)));
}

// A dtype stays a number. Whatever has no counterpart becomes None.
inline pybind11::object ToPython(const c10::IValue& value) {
  if (value.isTensor())
    return pybind11::reinterpret_steal<pybind11::object>(THPVariable_Wrap(value.toTensor()));
  if (value.isBool()) return pybind11::bool_(value.toBool());
  if (value.isInt()) return pybind11::int_(value.toInt());
  if (value.isDouble()) return pybind11::float_(value.toDouble());
  if (value.isString()) return pybind11::str(value.toStringRef());
  if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    return pybind11::reinterpret_steal<pybind11::object>(
        PyComplex_FromDoubles(number.real(), number.imag()));
  }
  if (value.isDevice())
    return pybind11::reinterpret_steal<pybind11::object>(THPDevice_New(value.toDevice()));
  if (!value.isList()) return pybind11::none();
  pybind11::list items;
  for (const c10::IValue& item : value.toListRef()) items.append(ToPython(item));
  return items;
}

}  // namespace probe
