// The references that users write in Python, for the extension modules that hold the judge.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/DynamicTypes.h>

#include "common/torch/python_values.h"
#include "comparator/judge/reference.h"

namespace probe {

// Runs `body` with the GIL, and turns a Python exception into one that needs none.
template <typename Body>
auto InPython(Body body) {
  const pybind11::gil_scoped_acquire gil;
  try {
    return body();
  } catch (const pybind11::error_already_set& error) {
    // Ctrl-C is for the program, and must not end as the reason of a skip.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    // A reason is one line, and the message may have several. The traceback follows it.
    const std::string_view whole = error.what();
    std::string message(whole.substr(0, whole.rfind("\n\nAt:\n")));
    std::ranges::replace(message, '\n', ' ');
    throw std::runtime_error(message);
  }
}

inline Results CallReference(const pybind11::function& call, std::string_view name,
                             const Arguments& arguments) {
  return InPython([&] {
    pybind11::list values;
    for (size_t i = 0; i < arguments.values.size(); ++i) {
      const c10::IValue& value = arguments.values[i];
      values.append(arguments.is_dtype[i] ? ToPython(value.toScalarType()) : ToPython(value));
    }
    return Results{FromPython(call(name, arguments.names, values))};
  });
}

// For Extensions::find_reference. has_reference(name) says whether there is one, and
// call_reference(name, names, values) runs it. Both must outlive the result, which needs no GIL.
inline auto PythonReferences(const pybind11::function& has_reference,
                             const pybind11::function& call_reference) {
  return [&has_reference, &call_reference](std::string_view name) -> std::optional<Kernel> {
    if (!InPython([&] { return has_reference(name).cast<bool>(); })) return std::nullopt;
    return [&call_reference, name = std::string(name)](const Arguments& arguments) {
      return CallReference(call_reference, name, arguments);
    };
  };
}

}  // namespace probe
