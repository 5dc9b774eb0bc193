#include "client/capture/api_handler.h"

#include <pybind11/pybind11.h>

#include "client/capture/session.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

PyObject* the_handler = nullptr;

}  // namespace

void SetApiHandler(PyObject* handler) { the_handler = Py_NewRef(handler); }

bool IsHandled(const Hook& hook, const Site& site) {
  if (the_handler == nullptr || hook.callable == nullptr) return false;
  const probe_settings& settings = Session::Get().settings();
  // A collective that ran twice on one rank would hang the others.
  const bool repeatable = hook.kind == HookKind::kApi || hook.kind == HookKind::kVendorApi ||
                          hook.kind == HookKind::kRegisteredApi;
  return repeatable && settings.task == PROBE_FREE_BENCHMARK &&
         DepthAnywhere(site.marks,
                       settings.backward != 0 ? Direction::kBackward : Direction::kForward);
}

PyObject* RunHandler(const Hook& hook, const Site& site, const PythonArguments& arguments) noexcept
    try {
  const auto [positional, keywords] = ToTupleAndDict(arguments);
  const Unobserved unobserved;
  return py::handle(the_handler)(Session::Get().Text(site.api.name), site.api.index,
                                 py::handle(hook.callable), positional, keywords)
      .release()
      .ptr();
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
} catch (const std::exception&) {
  return PyErr_NoMemory();
}

}  // namespace probe::capture
