// probe._capture: the Python package's handle on capture. It only converts arguments.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "client/capture/module_names.h"
#include "client/capture/observer.h"
#include "client/capture/python_hooks.h"
#include "client/capture/python_stack.h"
#include "client/capture/record.h"
#include "client/capture/session.h"
#include "common/python_values.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

using ErrorText = std::array<char, 4096>;

// Runs probe's own work, which may block, without the GIL and unobserved.
template <typename Body>
auto Aside(Body body) {
  struct Unobserved {
    bool before = std::exchange(InsideKernel(), true);
    ~Unobserved() { InsideKernel() = before; }
  } const unobserved;
  const py::gil_scoped_release release;
  return body();
}

void Create(const std::optional<std::string>& config_path, const std::string& overrides) {
  ErrorText error{};
  probe_client* client = probe_client_create(config_path ? config_path->c_str() : nullptr,
                                             overrides.c_str(), error.data(), error.size());
  if (client == nullptr) throw py::value_error(error.data());
  Session::Create(client);
}

void Connect(const std::string& default_run, uint32_t rank, const std::string& environment) {
  ErrorText error{};
  if (probe_client_connect(Session::Get().client(), default_run.c_str(), rank, environment.c_str(),
                           error.data(), error.size()) == 0) {
    throw py::value_error(error.data());
  }
}

void Start() {
  if (Session::Capturing()) return;
  InstallHooks();
  AttachObserver();
  Session::Get().SetCapturing(true);
}

void Stop() {
  if (!Session::Capturing()) return;
  ExchangeScope(CurrentScope());  // Backward may come in a later stretch of capture.
  Session::Get().SetCapturing(false);
  DetachObserver();
  RemoveHooks();
  ForgetModules();
  Aside([] { Record::SubmitFinished(false); });
}

int Drain(double seconds, bool goodbye) {
  return Aside([&] {
    Record::SubmitFinished(true);
    return probe_client_drain(Session::Get().client(), seconds, goodbye);
  });
}

// Calls `function`, and records the whole call as the API `name`.
py::object CallApi(const std::string& name, const py::function& function, const py::tuple& args,
                   const py::dict& kwargs) {
  if (!Observing() || CurrentScope().in_api) return function(*args, **kwargs);
  Session& session = Session::Get();
  const ScopeGuard guard(ApiScope(session.Intern(name)));
  std::vector<Parameter> parameters;
  std::vector<c10::IValue> arguments;
  const auto add = [&](uint32_t keyword, py::handle value) {
    const bool dtype = THPDtype_Check(value.ptr());
    parameters.push_back({keyword, dtype ? Parameter::Kind::kDType : Parameter::Kind::kPlain});
    arguments.push_back(FromPython(value));
  };
  for (const py::handle value : args) add(0, value);
  for (const auto& [key, value] : kwargs) add(session.Intern(key.cast<std::string>()), value);

  Record record;
  const probe_label label = CurrentScope().site.api;
  Aside([&] {
    record.Begin(Record::Kind::kApi, label, Depth::kValues, parameters,
                 c10::ArrayRef<const c10::IValue>(arguments.data(), arguments.size()));
  });
  py::object result;
  try {
    result = function(*args, **kwargs);
  } catch (const py::error_already_set&) {
    Aside([&] { record.End({}, /*raised=*/true); });
    throw;
  }
  const c10::IValue results = FromPython(result);
  Aside([&] { record.End(results, /*raised=*/false); });
  return result;
}

}  // namespace

PYBIND11_MODULE(_capture, module) {
  py::enum_<HookKind>(module, "HookKind")
      .value("API", HookKind::kApi)
      .value("OPERATOR_OBJECT", HookKind::kOperatorObject)
      .value("MODULE", HookKind::kModule)
      .value("OPTIMIZER", HookKind::kOptimizer)
      .value("PLACE", HookKind::kPlace);
  module.def("add_hook", [](py::handle callable, HookKind kind, const std::string& name) {
    return AddHook(callable.ptr(), kind, name);
  });
  module.def("add_indexing_hooks", [](const py::type& type) {
    AddIndexingHooks(reinterpret_cast<PyTypeObject*>(type.ptr()));
  });
  module.def("set_library_folders", SetLibraryFolders);
  module.def("name_modules",
             [](py::handle root, const std::string& prefix) { NameModules(root.ptr(), prefix); });
  module.def("create", Create);
  module.def("selects", [](int64_t rank, int64_t step) {
    return probe_client_selects(Session::Get().client(), rank, step) != 0;
  });
  module.def("connect", Connect);
  module.def("set_step", [](uint64_t step) { Session::Get().SetStep(step); });
  module.def("start", Start);
  module.def("stop", Stop);
  module.def("call_api", CallApi);
  module.def("drain", Drain);
  module.def("close", [] { Aside([] { probe_client_close(Session::Get().client()); }); });
}

}  // namespace probe::capture
