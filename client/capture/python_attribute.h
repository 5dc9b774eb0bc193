// Looks into a Python object without running any of the user's code. Needs the GIL.
#pragma once

#include <string_view>

#include <Python.h>

namespace probe::capture {

// A borrowed reference from the object's own dictionary; null if it is absent or None.
inline PyObject* OwnAttribute(PyObject* object, const char* name) {
  PyObject* attributes = PyObject_GenericGetDict(object, nullptr);
  if (attributes == nullptr) {
    PyErr_Clear();
    return nullptr;
  }
  PyObject* value = PyDict_GetItemString(attributes, name);
  Py_DECREF(attributes);
  return value == Py_None ? nullptr : value;
}

// Whether the object's class, or one in the chain of its first bases, has this name.
inline bool InheritsFrom(PyObject* object, std::string_view name) {
  for (const PyTypeObject* type = Py_TYPE(object); type != nullptr; type = type->tp_base) {
    if (type->tp_name == name) return true;
  }
  return false;
}

}  // namespace probe::capture
