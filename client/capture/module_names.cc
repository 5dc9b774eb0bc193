#include "client/capture/module_names.h"

#include <unordered_map>
#include <utility>

#include "client/capture/python_attribute.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

// Bounds what a capture that is never stopped keeps alive, if the job makes modules as it goes.
constexpr size_t kMaxDiscovered = 100'000;

struct Modules {
  std::unordered_map<PyObject*, uint32_t> names;
  bool given = false;
};

Modules& TheModules() {
  static auto* const modules = new Modules;
  return *modules;
}

// `path` is empty or ends in a dot. A module that occurs twice keeps its first name.
void Walk(PyObject* module, const std::string& path, bool root) {
  const auto [entry, added] = TheModules().names.try_emplace(module);
  if (!added) return;
  Py_INCREF(module);
  if (!root) entry->second = Session::Get().Intern(path + Py_TYPE(module)->tp_name);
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

uint32_t ModuleName(PyObject* module, bool outermost) {
  Modules& modules = TheModules();
  if (const auto found = modules.names.find(module); found != modules.names.end()) {
    return found->second;
  }
  if (outermost && !modules.given && modules.names.size() < kMaxDiscovered) Walk(module, "", true);
  return 0;
}

void ForgetModules() {
  for (const auto& [module, name] : std::exchange(TheModules(), {}).names) Py_DECREF(module);
}

}  // namespace probe::capture
