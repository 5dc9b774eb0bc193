#include "client/capture/module_names.h"

#include <string_view>
#include <unordered_map>
#include <utility>

#include "client/capture/python_attribute.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

// Bounds what a capture that is never stopped keeps alive, if the job makes modules as it goes.
constexpr size_t kMaxDiscovered = 100'000;

// It holds a reference to each key.
using Names = std::unordered_map<PyObject*, NamedModule>;

struct Modules {
  Names named;
  Names dumped;
  bool given = false;
};

Modules& TheModules() {
  static auto* const modules = new Modules;
  return *modules;
}

void Clear(Names& names) {
  for (const auto& [module, name] : std::exchange(names, {})) Py_DECREF(module);
}

bool IsPlain(PyObject* module) {
  for (const PyTypeObject* type = Py_TYPE(module); type != nullptr; type = type->tp_base) {
    const std::string_view name = type->tp_name;
    if (name == "ScriptModule" || name == "FullyShardedDataParallel") return false;
  }
  return true;
}

// `path` is empty or ends in a dot. A module that occurs twice keeps its first name.
void Walk(PyObject* module, const std::string& path, bool root) {
  const auto [entry, added] = TheModules().named.try_emplace(module);
  if (!added) return;
  Py_INCREF(module);
  if (!root)
    entry->second = {Session::Get().Intern(path + Py_TYPE(module)->tp_name), IsPlain(module)};
  PyObject* children = OwnAttribute(module, "_modules");
  if (children != nullptr && PyDict_Check(children)) {
    PyObject* key = nullptr;
    PyObject* child = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(children, &at, &key, &child) != 0;) {
      const char* name = PyUnicode_AsUTF8(key);
      if (name != nullptr && child != Py_None) Walk(child, path + name + ".", false);
    }
  }
  PyErr_Clear();
}

}  // namespace

void NameModules(PyObject* root, const std::string& prefix) {
  TheModules().given = true;
  Walk(root, prefix, true);
}

NamedModule FindModule(PyObject* module, bool outermost) {
  Modules& modules = TheModules();
  for (const Names* names : {&modules.dumped, &modules.named}) {
    if (const auto found = names->find(module); found != names->end()) return found->second;
  }
  if (outermost && !modules.given && modules.named.size() < kMaxDiscovered) Walk(module, "", true);
  return {};
}

void BeginModuleDump(PyObject* module, const std::string& name) {
  Modules& modules = TheModules();
  Session& session = Session::Get();
  if (modules.given && session.plan().modules && FindModule(module, false).name != 0) return;
  const NamedModule named{.name = session.Intern(name + "." + Py_TYPE(module)->tp_name),
                          .dumped = true};
  if (modules.dumped.try_emplace(module, named).second) Py_INCREF(module);
}

void EndModuleDump() { Clear(TheModules().dumped); }

bool DumpingModule() { return !TheModules().dumped.empty(); }

void ForgetModules() {
  EndModuleDump();
  Clear(TheModules().named);
  TheModules().given = false;
}

}  // namespace probe::capture
