#include "client/capture/module_names.h"

#include <string_view>
#include <unordered_map>
#include <utility>

#include <pybind11/pybind11.h>
#include <torch/csrc/autograd/python_variable.h>

#include "client/capture/python_attribute.h"
#include "client/capture/python_objects.h"
#include "client/capture/python_sharding.h"
#include "client/capture/session.h"
#include "client/capture/tensor_names.h"

namespace probe::capture {
namespace {

// Keeps no module alive: a job that never stops capture may make models and drop them.
class Names {
 public:
  NamedModule* Find(PyObject* module) {
    const auto found = entries_.find(module);
    return found != entries_.end() && Alive(found->second) ? &found->second.named : nullptr;
  }

  void Add(PyObject* module, const NamedModule& named) {
    if (entries_.size() >= prune_at_) {
      std::erase_if(entries_, [](const auto& entry) { return !Alive(entry.second); });
      prune_at_ = 2 * entries_.size() + kLeastPruning;
    }
    entries_[module] = {pybind11::weakref(pybind11::handle(module)), named};
  }

  bool empty() const { return entries_.empty(); }
  void Clear() { entries_.clear(); }

 private:
  static constexpr size_t kLeastPruning = 1024;
  struct Entry {
    pybind11::weakref module;
    NamedModule named;
  };
  static bool Alive(const Entry& entry) { return !entry.module().is_none(); }

  std::unordered_map<PyObject*, Entry> entries_;
  size_t prune_at_ = kLeastPruning;
};

struct Modules {
  Names named;
  Names dumped;
  bool given = false;
};

Modules& TheModules() {
  static auto* const modules = new Modules;
  return *modules;
}

bool IsPlain(PyObject* module) {
  return !InheritsFrom(module, "ScriptModule") && !InheritsFrom(module, "FullyShardedDataParallel");
}

void NameOwnTensors(PyObject* module, const std::string& path, const Replication& replication) {
  Session& session = Session::Get();
  for (const bool parameters : {true, false}) {
    PyObject* tensors = OwnAttribute(module, parameters ? "_parameters" : "_buffers");
    if (tensors == nullptr || !PyDict_Check(tensors)) continue;
    PythonArguments{.keywords = tensors}.ForEach([&](PyObject* key, PyObject* value) {
      const char* leaf = PyUnicode_Check(key) ? PyUnicode_AsUTF8(key) : nullptr;
      if (leaf == nullptr || !THPVariable_Check(value)) return;
      const uint32_t name = session.Intern(path + leaf);
      parameters
          ? NameParameter(THPVariable_Unpack(value), name, DeclaredSharding(value, replication))
          : NameBuffer(THPVariable_Unpack(value), name);
    });
  }
}

// `path` is empty or ends in a dot. A module that occurs twice keeps its first name.
void Walk(PyObject* module, const std::string& path, bool root, const Replication& outer = {}) {
  Names& names = TheModules().named;
  if (names.Find(module) != nullptr) return;
  const uint32_t name = root ? 0 : Session::Get().Intern(path + Py_TYPE(module)->tp_name);
  names.Add(module, {name, IsPlain(module)});
  // A dump folder has no place for the names of tensors.
  const bool names_tensors = Session::Get().settings().to_folder == 0;
  const Replication own = names_tensors ? Replication::Of(module) : Replication();
  const Replication& replication = own.sharding != 0 ? own : outer;
  if (names_tensors) NameOwnTensors(module, path, replication);
  PyObject* children = OwnAttribute(module, "_modules");
  if (children != nullptr && PyDict_Check(children)) {
    PyObject* key = nullptr;
    PyObject* child = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(children, &at, &key, &child) != 0;) {
      const char* name = PyUnicode_AsUTF8(key);
      if (name != nullptr && child != Py_None) Walk(child, path + name + ".", false, replication);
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
  for (Names* names : {&modules.dumped, &modules.named}) {
    if (const NamedModule* found = names->Find(module)) return *found;
  }
  if (outermost && !modules.given) Walk(module, "", true);
  return {};
}

void BeginModuleDump(PyObject* module, const std::string& name) {
  Modules& modules = TheModules();
  Session& session = Session::Get();
  if (modules.given && session.plan().modules && FindModule(module, false).name != 0) return;
  const NamedModule named{.name = session.Intern(name + "." + Py_TYPE(module)->tp_name),
                          .dumped = true};
  modules.dumped.Add(module, named);
}

void EndModuleDump() { TheModules().dumped.Clear(); }

bool DumpingModule() { return !TheModules().dumped.empty(); }

void ForgetModules() {
  EndModuleDump();
  TheModules().named.Clear();
  ForgetTensorNames();
  TheModules().given = false;
}

}  // namespace probe::capture
