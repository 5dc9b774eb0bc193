#include "client/capture/watchers.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/record_function.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "client/capture/dynamo_callback.h"
#include "client/capture/observer.h"
#include "client/capture/place.h"
#include "client/capture/python_hooks.h"
#include "client/capture/region.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "client/capture/tensor_names.h"
#include "client/transport/probe_local.h"
#include "common/torch/python_values.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

void CountError(const py::error_already_set& error) {
  // Ctrl-C is for the job.
  if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  Session& session = Session::Get();
  probe_gap(session.client(), PROBE_GAP_CAPTURE_ERROR, session.step(), error.what());
}

// Python gets a tensor of its own on the same memory. Were it given a kernel's new result, torch
// could no longer make that an instance of a subclass.
c10::IValue WithAliases(const c10::IValue& value) {
  if (value.isList()) {
    c10::impl::GenericList list(c10::AnyType::get());
    for (const c10::IValue& item : value.toListRef()) list.push_back(WithAliases(item));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const at::Tensor& tensor = value.toTensor();
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.is_wrapped_number()) return tensor.item();
  return at::Tensor(impl.shallow_copy_and_detach(0, /*allow_tensor_metadata_change=*/false));
}

// Calls `listener(operator, after, values)`.
Region::Listener ListenerOf(py::handle listener) {
  // The last owner may be a thread that does not have the GIL.
  const std::shared_ptr<PyObject> kept(listener.inc_ref().ptr(), [](PyObject* object) {
    const py::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  return [kept](const OperatorInfo& info, bool after, c10::ArrayRef<const c10::IValue> values) {
    const py::gil_scoped_acquire gil;
    const at::DisableRecordFunctionGuard unobserved;
    const DynamoCallback untraced(Py_None);
    try {
      py::list objects;
      for (size_t i = 0; i < values.size(); ++i) {
        const bool dtype =
            !after && values[i].isInt() && info.parameters[i].kind == Parameter::Kind::kDType;
        objects.append(dtype ? ToPython(values[i].toScalarType())
                             : ToPython(WithAliases(values[i])));
      }
      py::handle(kept.get())(Session::Get().Text(info.name), after, objects);
    } catch (const py::error_already_set& error) {
      CountError(error);
    } catch (const std::exception& error) {
      probe_gap(Session::Get().client(), PROBE_GAP_CAPTURE_ERROR, Session::Get().step(),
                error.what());
    }
  };
}

// One argument or result, as it was read.
struct Value {
  Record::Values items;
};

struct KeptMemory {
  std::shared_ptr<const Record::Memory> of_record;
};

Record::Values Joined(const py::iterable& values) {
  Record::Values all;
  for (const py::handle value : values) {
    const Record::Values& items = value.cast<const Value&>().items;
    all.insert(all.end(), items.begin(), items.end());
  }
  return all;
}

Record& RecordOf(Region& region) {
  if (!region.open()) throw py::value_error("the region has ended");
  return region.record();
}

Value Read(Region& region, py::handle object, const std::string& name) {
  const OverheadTimer timer(region.heading());
  Record& record = RecordOf(region);
  const Parameter parameter{.name = name.empty() ? 0 : Session::Get().Intern(name)};
  return {record.Read([&] { AddValue(record, object.ptr(), parameter); })};
}

Value ReadAgain(Region& region, const Value& before, py::handle object, bool declared) {
  if (before.items.size() != 1 || before.items[0].kind != PROBE_TENSOR) return before;
  const OverheadTimer timer(region.heading());
  return {{RecordOf(region).ReadAgain(before.items[0], object.cast<at::Tensor>(), declared)}};
}

void Finish(Region& region, const py::iterable& arguments, const py::iterable& results) {
  RecordOf(region);
  const Record::Values given = Joined(arguments), returned = Joined(results);
  const py::gil_scoped_release release;
  region.Finish(given, returned);
  if (const Session& session = Session::Get(); session.local()) {
    probe_local_deliver(session.client());
  }
}

std::unique_ptr<Region> Begin(const std::string& api, bool backward, const py::iterable& sampled) {
  std::vector<c10::IValue> values;
  if (Session::Get().plan().sampled) {
    for (const py::handle value : sampled) values.push_back(FromPython(value));
  }
  return Region::Begin(api, backward, ScopeHere(),
                       c10::ArrayRef<const c10::IValue>(values.data(), values.size()));
}

py::object Watch(py::handle watcher, const py::function& function, const py::args& args,
                 const py::kwargs& kwargs) {
  return CallHooked({.kind = HookKind::kWatched, .watcher = watcher.ptr()}, function, args, kwargs);
}

}  // namespace

PyObject* RunWatched(PyObject* watcher, const PythonArguments& arguments, Original original) {
  const bool in_kernel = InsideKernel();
  bool ran = false;
  py::object result;
  std::optional<py::error_already_set> raised;
  try {
    const Unobserved unobserved;
    const DynamoCallback untraced(Py_None);
    const auto run = [&](bool observed) {
      if (std::exchange(ran, true)) throw py::value_error("the call has been made already");
      const DynamoCallback as_before(untraced.before());
      InsideKernel() = in_kernel || !observed;
      result = py::reinterpret_steal<py::object>(original());
      InsideKernel() = true;
      if (!result) throw raised.emplace();
      return result;
    };
    const auto [positional, keywords] = ToTupleAndDict(arguments);
    py::handle{watcher}(py::cpp_function(run, py::arg("observed") = true), *positional, **keywords);
  } catch (const py::error_already_set& error) {
    if (!raised) CountError(error);
  } catch (const std::exception&) {
    if (!ran) return PyErr_NoMemory();
  }
  if (!ran) return original();
  if (raised)
    PyErr_Restore(Py_NewRef(raised->type().ptr()), Py_NewRef(raised->value().ptr()),
                  Py_XNewRef(raised->trace().ptr()));
  return result.release().ptr();
}

void BindRegions(py::module_& module) {
  py::class_<Place>(module, "Place")
      .def_static("of",
                  [](const at::Tensor& tensor) {
                    const bool strided = tensor.has_storage() && HasPlainShape(tensor) &&
                                         tensor.layout() == c10::kStrided;
                    return strided ? std::optional(Place(tensor)) : std::nullopt;
                  })
      .def_property_readonly(
          "storage",
          [](const Place& place) { return reinterpret_cast<uintptr_t>(place.storage()); })
      .def("__hash__", [](const Place& place) { return Place::Hash()(place); })
      .def("__eq__", [](const Place& a, const Place& b) { return a == b; }, py::is_operator());
  const py::class_<Value> value(module, "Value");
  const py::class_<KeptMemory> memory(module, "Memory");
  py::class_<Region>(module, "Region")
      .def_static("wanted", Region::Wanted)
      .def_static("begin", Begin)
      .def("read", Read, py::arg("value"), py::arg("name") = "")
      .def("read_again", ReadAgain)
      .def("forget_readings", [](Region& region) { RecordOf(region).ForgetReadings(); })
      .def("add_part",
           [](Region& region, int32_t kind, const std::string& name, const py::iterable& arguments,
              const py::iterable& results) {
             RecordOf(region).AddPart(kind, name.empty() ? 0 : Session::Get().Intern(name),
                                      Joined(arguments), Joined(results));
           })
      .def("take_operators",
           [](Region& region, bool on) {
             RecordOf(region);
             region.TakeOperators(on);
           })
      .def("listen",
           [](Region& region, py::handle listener) {
             region.Listen(listener.is_none() ? nullptr : ListenerOf(listener));
           })
      .def("remember", [](Region& region) { return KeptMemory{RecordOf(region).Remember()}; })
      .def("recall",
           [](Region& region, const KeptMemory& memory) {
             return memory.of_record != nullptr && RecordOf(region).Recall(*memory.of_record);
           })
      .def("charged",
           [](const Region& region, const py::function& work) {
             const OverheadTimer timer(region.heading());
             return work();
           })
      .def("finish", Finish)
      .def("discard", &Region::Discard);
  module.def(
      "add_watcher",
      [](py::handle callable, const py::function& watcher, bool in_kernels) {
        return AddHook(callable.ptr(),
                       in_kernels ? HookKind::kWatchedInKernels : HookKind::kWatched, "",
                       watcher.ptr());
      },
      py::arg("callable"), py::arg("watcher"), py::arg("in_kernels") = false);
  module.def("running_custom_operator", [] {
    const OperatorInfo* info = RunningCustomOperator();
    return std::string(info == nullptr ? "" : Session::Get().Text(info->name));
  });
  module.def("watch", Watch);
  module.def("note_unseen_kernel", NoteUnseenKernel);
  module.def("count_unseen_kernel", CountUnseenKernel);
  module.def("in_registered_api", [] { return CurrentScope().in_registered; });
  module.def("packs_saved_tensors", PacksSavedTensors);
  module.def("recomputation_differed", RecomputationDiffered);
  module.def("tensor_name", [](const at::Tensor& tensor) {
    const TensorName found = FindTensorName(tensor);
    return std::string(found.name == 0 || found.part != 0 ? "" : Session::Get().Text(found.name));
  });
  module.def("reruns", [] { return Session::Get().plan().reruns; });
}

}  // namespace probe::capture
