#include "client/capture/python_objects.h"

#include <string>
#include <string_view>
#include <unordered_map>

#include <pybind11/pybind11.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Layout.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/Size.h>
#include <torch/csrc/autograd/python_variable.h>

#include "client/capture/own_work.h"
#include "client/capture/session.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

// What lies beyond these is recorded as opaque. They also end the walk of a container that holds
// itself.
constexpr int kMaxDepth = 12;
constexpr size_t kMaxValues = 50'000;
// Names are kept for good, and a job may pass new strings, such as its samples' ids, for ever.
constexpr size_t kMaxNameBytes = size_t{4} << 20;

using Visit = c10::function_ref<bool(PyObject* key, PyObject* item)>;

bool TypeHas(PyObject* object, PyObject* name) {
  return _PyType_Lookup(Py_TYPE(object), name) != nullptr;
}

// PROBE_NONE if it is none.
probe_value_kind ContainerKind(PyObject* object) {
  static PyObject* const tuple_fields = PyUnicode_InternFromString("_fields");
  static PyObject* const dataclass_fields = PyUnicode_InternFromString("__dataclass_fields__");
  if (PyList_Check(object) || PyTuple_CheckExact(object)) return PROBE_LIST;
  if (PyTuple_Check(object)) return TypeHas(object, tuple_fields) ? PROBE_NAMED_TUPLE : PROBE_LIST;
  return PyDict_Check(object) || TypeHas(object, dataclass_fields) ? PROBE_DICT : PROBE_NONE;
}

// Stops when `visit` returns false. An item of a list has no key.
void ForEachItem(PyObject* container, probe_value_kind kind, Visit visit) {
  const py::handle object(container);
  if (kind != PROBE_DICT) {
    py::tuple keys;
    if (kind == PROBE_NAMED_TUPLE) keys = py::tuple(py::type::handle_of(object).attr("_fields"));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(container); ++i) {
      PyObject* key = std::cmp_less(i, keys.size()) ? PyTuple_GET_ITEM(keys.ptr(), i) : nullptr;
      if (!visit(key, PySequence_Fast_GET_ITEM(container, i))) return;
    }
  } else if (PyDict_Check(container)) {
    for (const auto [key, item] : py::reinterpret_borrow<py::dict>(object)) {
      if (!visit(key.ptr(), item.ptr())) return;
    }
  } else {
    for (const py::handle key : py::type::handle_of(object).attr("__dataclass_fields__")) {
      const py::object item = py::getattr(object, key, py::none());
      if (!visit(key.ptr(), item.ptr())) return;
    }
  }
}

class Describer {
 public:
  Describer(Record& record, bool written) : record_(record), written_(written) {}

  void Add(PyObject* object, uint32_t name, int depth) {
    if (THPVariable_Check(object)) {
      record_.Add(record_.ValueOf(THPVariable_Unpack(object), {.name = name, .written = written_}));
      return;
    }
    const std::string_view type = Py_TYPE(object)->tp_name;
    // A reference gets a registered API's arguments back, as the plain values that they also are.
    const bool plain = record_.judged();
    if ((plain || !type.starts_with("numpy.")) && AddLeaf(object, name)) return;
    const probe_value_kind kind =
        plain && PyTuple_Check(object) ? PROBE_LIST : ContainerKind(object);
    const bool room = depth < kMaxDepth && record_.value_count() < kMaxValues;
    if (room && kind != PROBE_NONE && (plain || !THPSize_Check(object))) {
      return AddItems(object, kind, kind, name, depth);
    }
    if (room && AddOther(object, type, name, depth)) return;
    record_.Add({PROBE_OPAQUE, name, Session::Get().Intern(type)});
  }

 private:
  bool AddLeaf(PyObject* object, uint32_t name) {
    const auto add = [&](probe_value_kind kind, int64_t integer, double real = 0, double im = 0) {
      record_.Add({kind, name, integer, real, im});
      return true;
    };
    if (object == Py_None) return add(PROBE_NONE, 0);
    if (PyBool_Check(object)) return add(PROBE_BOOLEAN, object == Py_True);
    if (PyLong_Check(object)) {
      int overflow = 0;
      const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
      return overflow == 0 && add(PROBE_INTEGER, value);
    }
    if (PyFloat_Check(object)) return add(PROBE_REAL, 0, PyFloat_AS_DOUBLE(object));
    if (PyUnicode_Check(object)) {
      const uint32_t text = NameOf(object);
      return text != 0 && add(PROBE_TEXT, text);
    }
    if (PyComplex_Check(object)) {
      return add(PROBE_COMPLEX, 0, PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
    }
    if (THPDtype_Check(object)) {
      const int32_t dtype = DTypeNumber(reinterpret_cast<THPDtype*>(object)->scalar_type);
      return dtype != 0 && add(PROBE_DTYPE, dtype);
    }
    if (THPDevice_Check(object)) {
      return add(PROBE_DEVICE, DeviceName(reinterpret_cast<THPDevice*>(object)->device));
    }
    // A reference would get these as bare numbers.
    if (THPMemoryFormat_Check(object) && !record_.judged()) {
      const auto format = reinterpret_cast<THPMemoryFormat*>(object)->memory_format;
      return add(PROBE_MEMORY_FORMAT, static_cast<int64_t>(format));
    }
    return THPLayout_Check(object) && !record_.judged() &&
           add(PROBE_LAYOUT, static_cast<int64_t>(reinterpret_cast<THPLayout*>(object)->layout));
  }

  void AddItems(PyObject* container, probe_value_kind is, probe_value_kind as, uint32_t name,
                int depth) {
    const size_t place = record_.Add({as, name});
    int64_t count = 0;
    ForEachItem(container, is, [&](PyObject* key, PyObject* item) {
      Add(item, key == nullptr ? 0 : NameOf(key), depth + 1);
      ++count;
      return record_.value_count() < kMaxValues;
    });
    record_.SetItemCount(place, count);
  }

  bool AddDescribed(const py::dict& fields, uint32_t name, int depth) {
    AddItems(fields.ptr(), PROBE_DICT, PROBE_DESCRIBED, name, depth);
    return true;
  }

  bool AddOther(PyObject* raw, std::string_view type, uint32_t name, int depth) try {
    using namespace py::literals;
    const auto object = py::reinterpret_borrow<py::object>(raw);
    const auto typed = [&](const py::handle as, const py::handle value) {
      return AddDescribed(py::dict("type"_a = as, "value"_a = value), name, depth);
    };
    if (THPSize_Check(raw)) return typed(py::str("torch.Size"), py::list(object));
    if (raw == Py_Ellipsis) return typed(py::str("ellipsis"), py::str("..."));
    if (PySlice_Check(raw)) {
      py::list bounds;
      // Reading a bound that is a tensor would wait for its device.
      for (const char* key : {"start", "stop", "step"}) {
        const py::object bound = object.attr(key);
        const bool number = PyIndex_Check(bound.ptr()) && !THPVariable_Check(bound.ptr());
        bounds.append(number ? py::object(py::int_(bound)) : py::none());
      }
      return typed(py::str("slice"), bounds);
    }
    if (type == "numpy.ndarray") return AddArray(raw, name);
    if (type.starts_with("numpy.") && py::hasattr(object, "item")) {
      return typed(py::type::handle_of(object).attr("__name__"), object.attr("item")());
    }
    if (type.ends_with("RedOpType") || type.ends_with("ReduceOp")) {
      return typed(py::str("torch.distributed.ReduceOp"),
                   py::str(py::getattr(object, "op", object)));
    }
    if (type.ends_with("c10d.ProcessGroup")) {
      const py::object ranks = RanksOf(object);
      return AddDescribed(py::dict("type"_a = "torch.ProcessGroup", "group_ranks"_a = ranks,
                                   "group_id"_a = GroupId(ranks)),
                          name, depth);
    }
    return type == "P2POp" &&
           AddDescribed(py::dict("class_type"_a = "torch.distributed.P2POp",
                                 "tensor"_a = object.attr("tensor"),
                                 "op"_a = object.attr("op").attr("__name__"),
                                 "peer"_a = object.attr("peer"), "tag"_a = object.attr("tag"),
                                 "group_id"_a = GroupId(RanksOf(object.attr("group")))),
                        name, depth);
  } catch (const py::error_already_set&) {
    return false;
  }

  bool AddArray(PyObject* array, uint32_t name) {
    at::Tensor tensor;
    try {
      const OwnWork own;
      auto source = py::reinterpret_borrow<py::object>(array);
      // torch would warn of one that cannot be written.
      if (!source.attr("flags").attr("writeable").cast<bool>()) source = source.attr("copy")("K");
      tensor = THPVariable_Unpack(py::module_::import("torch").attr("from_numpy")(source).ptr());
    } catch (const std::exception&) {
      PyErr_Clear();
      return false;  // Of strings, say, or with negative strides.
    }
    record_.Add(record_.ValueOf(tensor, {name}, Session::Get().Intern("numpy.ndarray")));
    return true;
  }

  static py::object RanksOf(const py::handle group) {
    return py::module_::import("torch.distributed").attr("get_process_group_ranks")(group);
  }

  static py::object GroupId(const py::handle ranks) {
    const py::object crc = py::module_::import("zlib").attr("crc32")(py::bytes(py::str(ranks)));
    return py::str("{:08x}").format(crc);
  }

  Record& record_;
  const bool written_;
};

void FindTensors(PyObject* value, int depth, size_t& steps, std::vector<at::Tensor>& found) {
  if (THPVariable_Check(value)) {
    if (THPVariable_Unpack(value).requires_grad()) found.push_back(THPVariable_Unpack(value));
  } else if (const probe_value_kind kind = ContainerKind(value); kind != PROBE_NONE) {
    ForEachItem(value, kind, [&](PyObject*, PyObject* item) {
      if (depth < kMaxDepth) FindTensors(item, depth + 1, steps, found);
      return ++steps < kMaxValues;
    });
  }
}

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};

}  // namespace

void PythonArguments::ForEach(c10::function_ref<void(PyObject*, PyObject*)> visit) const {
  if (self != nullptr) visit(nullptr, self);
  for (PyObject* value : positional) visit(nullptr, value);
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    visit(PyTuple_GET_ITEM(names, i), positional.data()[positional.size() + i]);
  }
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; keywords != nullptr && PyDict_Next(keywords, &at, &name, &value) != 0;) {
    visit(name, value);
  }
}

uint32_t NameOf(PyObject* text) {
  static auto* const names =
      new std::unordered_map<std::string, uint32_t, TextHash, std::equal_to<>>;
  static size_t bytes = 0;
  if (!PyUnicode_Check(text)) {
    // Another key's __str__ could do anything.
    const bool simple = PyLong_Check(text) || PyFloat_Check(text) || text == Py_None;
    return NameOf(simple ? py::str(text).ptr() : py::str(Py_TYPE(text)->tp_name).ptr());
  }
  Py_ssize_t size = 0;
  const char* utf8 = PyUnicode_AsUTF8AndSize(text, &size);
  if (utf8 == nullptr) PyErr_Clear();
  const std::string_view key = utf8 == nullptr ? "?" : std::string_view(utf8, size).substr(0, 4096);
  if (const auto found = names->find(key); found != names->end()) return found->second;
  // The program's own words, such as its keywords, are interned by Python, and are few.
  if (PyUnicode_CHECK_INTERNED(text) == 0) {
    if (bytes > kMaxNameBytes) return 0;
    bytes += key.size() + 2 * sizeof(std::string);
  }
  return names->emplace(key, Session::Get().Intern(key)).first->second;
}

void AddValue(Record& record, PyObject* value, const Parameter& parameter) {
  Describer(record, parameter.written).Add(value, parameter.name, 0);
}

std::pair<pybind11::tuple, pybind11::dict> ToTupleAndDict(const PythonArguments& arguments) {
  pybind11::list positional;
  pybind11::dict keywords;
  arguments.ForEach([&](pybind11::handle name, pybind11::handle value) {
    if (name) {
      keywords[name] = value;
    } else {
      positional.append(value);
    }
  });
  return {pybind11::tuple(positional), keywords};
}

void AddArguments(Record& record, const PythonArguments& arguments, bool written) {
  arguments.ForEach([&](PyObject* name, PyObject* value) {
    AddValue(record, value, {.name = name == nullptr ? 0 : NameOf(name), .written = written});
  });
}

void AddResults(Record& record, PyObject* result) {
  if (!PyTuple_Check(result) || THPSize_Check(result) || ContainerKind(result) != PROBE_LIST) {
    return AddValue(record, result, {});
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(result); ++i) {
    AddValue(record, PyTuple_GET_ITEM(result, i), {});
  }
}

void FindTensorsThatRequireGrad(PyObject* value, std::vector<at::Tensor>& found) {
  size_t steps = 0;
  FindTensors(value, 0, steps, found);
}

const at::Tensor* FirstTensor(PyObject* value) {
  for (int depth = 0; depth < kMaxDepth && value != nullptr; ++depth) {
    if (THPVariable_Check(value)) return &THPVariable_Unpack(value);
    PyObject* first = nullptr;
    if (Py_ssize_t at = 0; PyDict_Check(value)) {
      PyDict_Next(value, &at, nullptr, &first);
    } else if ((PyTuple_Check(value) || PyList_Check(value)) && Py_SIZE(value) > 0) {
      first = PySequence_Fast_GET_ITEM(value, 0);
    }
    value = first;
  }
  return nullptr;
}

}  // namespace probe::capture
