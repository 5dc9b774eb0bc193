// probe._worker: the replay worker inside a Python interpreter, for users' references.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "comparator/judge/python_references.h"
#include "server/worker/worker.h"

namespace probe {
namespace {

namespace py = pybind11;

int Run(const std::vector<std::string>& flags, const py::function& run_file,
        const py::function& has_reference, const py::function& call_reference) {
  const PythonHost host{
      .run_file = [&](const std::string& path) { InPython([&] { run_file(py::bytes(path)); }); },
      .find_reference = PythonReferences(has_reference, call_reference)};
  const py::gil_scoped_release release;
  return RunWorker(flags, host);
}

}  // namespace

PYBIND11_MODULE(_worker, module) { module.def("run", Run); }

}  // namespace probe
