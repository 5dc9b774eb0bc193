// Looks into a Python object without running any of the user's code. Needs the GIL.
#pragma once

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

}  // namespace probe::capture
