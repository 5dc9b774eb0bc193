// probe._worker: the replay worker inside a Python interpreter, for users' references.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/DynamicTypes.h>

#include "common/python_values.h"
#include "server/worker/worker.h"

namespace probe {
namespace {

namespace py = pybind11;

py::object ToPython(const c10::IValue& value) {
  if (value.isTensor())
    return py::reinterpret_steal<py::object>(THPVariable_Wrap(value.toTensor()));
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt()) return py::int_(value.toInt());
  if (value.isDouble()) return py::float_(value.toDouble());
  if (value.isString()) return py::str(value.toStringRef());
  if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    return py::reinterpret_steal<py::object>(PyComplex_FromDoubles(number.real(), number.imag()));
  }
  if (value.isDevice()) return py::reinterpret_steal<py::object>(THPDevice_New(value.toDevice()));
  if (!value.isList()) return py::none();
  py::list items;
  for (const c10::IValue& item : value.toListRef()) items.append(ToPython(item));
  return items;
}

// Runs `body` with the GIL, and turns a Python exception into one that needs none.
template <typename Body>
auto InPython(Body body) {
  const py::gil_scoped_acquire gil;
  try {
    return body();
  } catch (const py::error_already_set& error) {
    throw std::runtime_error(error.what());
  }
}

Results CallReference(const py::function& call, std::string_view name, const Arguments& arguments) {
  return InPython([&] {
    py::list values;
    for (size_t i = 0; i < arguments.values.size(); ++i) {
      const c10::IValue& value = arguments.values[i];
      values.append(arguments.is_dtype[i]
                        ? py::reinterpret_borrow<py::object>(
                              reinterpret_cast<PyObject*>(torch::getTHPDtype(value.toScalarType())))
                        : ToPython(value));
    }
    return Results{FromPython(call(name, arguments.names, values))};
  });
}

// has_reference(name) says whether there is one, and call_reference(name, names, values) runs it.
int Run(const std::vector<std::string>& flags, const py::function& run_file,
        const py::function& has_reference, const py::function& call_reference) {
  const PythonHost host{
      .run_file = [&](const std::string& path) { InPython([&] { run_file(py::bytes(path)); }); },
      .find_reference = [&](std::string_view name) -> std::optional<Kernel> {
        if (!InPython([&] { return has_reference(name).cast<bool>(); })) return std::nullopt;
        return [&call_reference, name = std::string(name)](const Arguments& arguments) {
          return CallReference(call_reference, name, arguments);
        };
      }};
  const py::gil_scoped_release release;
  return RunWorker(flags, host);
}

}  // namespace

PYBIND11_MODULE(_worker, module) { module.def("run", Run); }

}  // namespace probe
