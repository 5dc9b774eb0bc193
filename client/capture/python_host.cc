#include <unistd.h>

#include <pybind11/pybind11.h>
#include <torch/csrc/autograd/python_variable.h>

#include "client/capture/host.h"
#include "client/capture/python_hooks.h"
#include "client/capture/python_sharding.h"
#include "client/capture/signals.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

// Null if there is no such attribute. No __getattr__ is asked.
py::object Attribute(py::handle object, const char* name) {
  PyObject* value = PyObject_GenericGetAttr(object.ptr(), py::str(name).ptr());
  PyErr_Clear();
  return py::reinterpret_steal<py::object>(value);
}

// The interpreter runs this on the main thread, between two bytecodes.
int Pause(void*) {
  RunAside([] { AwaitSigterm(); });
  // The job's handler runs here, which is where it would have run without the pause.
  return PyErr_CheckSignals();
}

}  // namespace

// Py_AddPendingCall takes a lock, but only the pending calls themselves contend for it. CPython
// calls it from its own signal handler too.
void PauseHostSoon() {
  if (Py_IsInitialized() != 0) Py_AddPendingCall(Pause, nullptr);
}

void FreezeHost() {
  if (Py_IsInitialized() == 0) return;
  PyGILState_Ensure();
  while (true) pause();
}

void WatchHostCalls(bool on) { on ? InstallHooks() : RemoveHooks(); }

void RunAside(c10::function_ref<void()> work) {
  const py::gil_scoped_release release;
  work();
}

at::Tensor WrappedBy(const at::Tensor& subclass) {
  const py::gil_scoped_acquire gil;
  const auto object = py::reinterpret_steal<py::object>(THPVariable_Wrap(subclass));
  py::object inner = Attribute(object, "_local_tensor");
  if (!inner && Attribute(object, "completed").ptr() == Py_True) inner = Attribute(object, "elem");
  if (!inner || inner.is(object) || !THPVariable_Check(inner.ptr())) return {};
  return THPVariable_Unpack(inner.ptr());
}

std::optional<uint32_t> ShardingOfDTensor(const at::Tensor& subclass) {
  const py::gil_scoped_acquire gil;
  const auto object = py::reinterpret_steal<py::object>(THPVariable_Wrap(subclass));
  if (!Attribute(object, "_local_tensor")) return std::nullopt;
  const py::object spec = Attribute(object, "_spec");
  return spec && HasPlainShape(subclass) ? ShardingOfSpec(spec) : 0;
}

std::optional<uint32_t> WhyDTensorCallIsNotPlain(const std::string& name,
                                                 const at::Tensor& subclass) {
  const py::gil_scoped_acquire gil;
  const auto object = py::reinterpret_steal<py::object>(THPVariable_Wrap(subclass));
  if (!Attribute(object, "_local_tensor") || !HasPlainShape(subclass)) return std::nullopt;
  return WhyCallIsNotPlain(name, object);
}

std::vector<uint64_t> RanksOfGroup(const std::string& name) {
  const py::gil_scoped_acquire gil;
  std::vector<uint64_t> ranks;
  try {
    const py::module_ c10d = py::module_::import("torch.distributed.distributed_c10d");
    const py::object group = c10d.attr("_resolve_process_group")(name);
    for (const py::handle rank : c10d.attr("get_process_group_ranks")(group)) {
      ranks.push_back(rank.cast<uint64_t>());
    }
  } catch (const py::error_already_set&) {
    ranks.clear();
  }
  return ranks;
}

}  // namespace probe::capture
