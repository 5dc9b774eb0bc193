// probe._capture: the Python package's handle on capture. It only converts arguments.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "client/capture/api_handler.h"
#include "client/capture/controller.h"
#include "client/capture/link.h"
#include "client/capture/module_names.h"
#include "client/capture/monitor_bindings.h"
#include "client/capture/python_hooks.h"
#include "client/capture/python_replicas.h"
#include "client/capture/python_sharding.h"
#include "client/capture/python_stack.h"
#include "client/capture/record.h"
#include "client/capture/sampler.h"
#include "client/capture/session.h"
#include "client/capture/signals.h"
#include "client/capture/step_count.h"
#include "client/capture/substitution.h"
#include "client/capture/termination.h"
#include "client/capture/watchers.h"
#include "common/operators/operator_facts.h"
#include "common/torch/reference_wire.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

// For probe's own work, which may block.
using Aside = py::call_guard<Unobserved, py::gil_scoped_release>;

// The job's, even while a check in the process has a session of its own.
probe_client*& Client() {
  static probe_client* client = nullptr;
  return client;
}

py::dict Settings() {
  using namespace py::literals;
  const probe_settings& settings = Session::Get().settings();
  return py::dict("to_folder"_a = settings.to_folder != 0,
                  "follows_dataloader"_a = settings.follows_dataloader != 0,
                  "samples"_a = settings.budget > 0 ||
                                (settings.recorder_bytes > 0 && settings.overflow_limit == 0),
                  "first_step"_a = settings.first_step, "first_steps"_a = settings.first_steps,
                  "last_step"_a = settings.last_step,
                  "raises_on_fail"_a = settings.raises_on_fail != 0,
                  "verdict_wait_seconds"_a = settings.verdict_wait_seconds,
                  "saves"_a = settings.level == PROBE_DEBUG,
                  "tool"_a = settings.task == PROBE_FREE_BENCHMARK ? "free_benchmark"
                             : settings.task == PROBE_GRAD_PROBE   ? "grad_probe"
                                                                   : "",
                  "tool_section"_a = py::bytes(settings.tool_section),
                  "dump_path"_a = py::bytes(settings.dump_path));
}

std::string DescribeLaunch(const std::string& unique) {
  std::array<char, 256> json{};
  probe_describe_launch(unique.c_str(), json.data(), json.size());
  return json.data();
}

void WriteFiles(bool even_if_empty) {
  Record::SubmitFinished(true);
  probe_client_write_files(Client(), Session::Get().step(), even_if_empty);
}

// Calls `function`, and records the whole call as the API `name`.
py::object CallApi(const std::string& name, const py::function& function, const py::tuple& args,
                   const py::dict& kwargs) {
  const Hook hook{HookKind::kRegisteredApi, Observing() ? Session::Get().Intern(name) : 0,
                  function.ptr()};
  return CallHooked(hook, function, args, kwargs);
}

// Calls `take(gap, call, chunks)`, where a chunk is a digest and its bytes. Returns false, after
// printing the exception, if that raised.
bool Lend(py::handle take, const probe_delivery& delivery) try {
  py::list chunks;
  for (const probe_chunk& chunk : std::span(delivery.chunks, delivery.chunk_count)) {
    chunks.append(py::make_tuple(py::bytes(chunk.digest, PROBE_DIGEST_BYTES),
                                 py::memoryview::from_memory({chunk.data, chunk.size})));
  }
  take(delivery.gap_reason, py::bytes(delivery.call, delivery.call_size), chunks);
  return true;
} catch (py::error_already_set& error) {
  error.discard_as_unraisable("a receiver of calls");
  return false;
}

// A receiver that lends each delivery to a Python function. If the function raises, it is then told
// of a gap. The capsule keeps it alive.
py::capsule PythonReceiver(const py::function& take) {
  const auto deliver = [](void* function, const probe_delivery* delivery) {
    const py::gil_scoped_acquire gil;
    if (!Lend(static_cast<PyObject*>(function), *delivery)) {
      Lend(static_cast<PyObject*>(function), {.gap_reason = PROBE_GAP_CAPTURE_ERROR});
    }
  };
  return py::capsule(
      new probe_receiver{take.inc_ref().ptr(), deliver}, PROBE_RECEIVER_CAPSULE, [](void* pointer) {
        const std::unique_ptr<probe_receiver> receiver(static_cast<probe_receiver*>(pointer));
        Py_DECREF(static_cast<PyObject*>(receiver->context));
      });
}

void BindHooks(py::module_& module) {
  py::enum_<HookKind>(module, "HookKind")
      .value("API", HookKind::kApi)
      .value("UNLISTED_API", HookKind::kUnlistedApi)
      .value("VENDOR_API", HookKind::kVendorApi)
      .value("COLLECTIVE", HookKind::kCollective)
      .value("OPERATOR_OBJECT", HookKind::kOperatorObject)
      .value("MODULE", HookKind::kModule)
      .value("OPTIMIZER", HookKind::kOptimizer)
      .value("OPTIMIZER_STEP", HookKind::kOptimizerStep)
      .value("CLIPPING", HookKind::kClipping)
      .value("PLACE", HookKind::kPlace)
      .value("UNSEEN", HookKind::kUnseen)
      .value("COMPILER", HookKind::kCompiler);
  module.def("add_hook", [](py::handle callable, HookKind kind, const std::string& name) {
    return AddHook(callable.ptr(), kind, name);
  });
  module.def("add_listener", [](py::handle function, py::handle listener) {
    return AddListener(function.ptr(), listener.ptr());
  });
  module.def("remove_listener", [](py::handle function, py::handle listener) {
    RemoveListener(function.ptr(), listener.ptr());
  });
  module.def("add_indexing_hooks", [](const py::type& type) {
    AddIndexingHooks(reinterpret_cast<PyTypeObject*>(type.ptr()));
  });
  module.def("set_library_folders", SetLibraryFolders);
  module.def("call_api", CallApi);
}

void BindFreeBenchmark(py::module_& module) {
  module.attr("REFERENCE_PROTOCOL") = kReferenceProtocol;
  module.def("substitute", Substitute);
  module.def("substitutions", SubstitutionCounts);
  module.def("set_api_handler", [](const py::function& handler) { SetApiHandler(handler.ptr()); });
  module.def("unobserved", [](const py::function& work) { work(); }, py::call_guard<Unobserved>());
}

void BindSignals(py::module_& module) {
  module.def("renew_signal_handlers", RenewSignalHandlers);
  module.def("forbid_pause", ForbidPause);
  module.def("await_sigterm", AwaitSigterm, py::call_guard<py::gil_scoped_release>());
  module.def("set_sigterm_hand_over", [](py::function hand_over) {
    // It is never freed, since the thread that would free it may not have the GIL.
    SetHostHandOver([function = hand_over.release()](bool fatal) {
      const py::gil_scoped_acquire gil;
      try {
        return function(fatal).cast<bool>();
      } catch (const py::error_already_set&) {
        return false;
      }
    });
  });
}

void BindShortfall(py::module_& module) {
  module.def("open_step", OpenStep);
  module.def("restart_first_steps", RestartFirstSteps);
  module.def("note_optimizer_step", NoteOptimizerStep);
  module.def("note_step", [](uint64_t step) { probe_note_step(Client(), step); });
  module.def("report_shortfall", [] { probe_report_shortfall(Client()); });
}

void BindModules(py::module_& module) {
  module.def("name_modules",
             [](py::handle root, const std::string& prefix) { NameModules(root.ptr(), prefix); });
  module.def("forget_modules", ForgetModules);
  module.def("begin_module_dump",
             [](py::handle which, const std::string& name) { BeginModuleDump(which.ptr(), name); });
  module.def("end_module_dump", EndModuleDump);
}

void BindOperatorTable(py::module_& module) {
  py::enum_<Fact>(module, "Fact")
      .value("ALLOCATES", Fact::kAllocates)
      .value("ONLY_DRAWS", Fact::kOnlyDraws)
      .value("ORDERS", Fact::kOrders)
      .value("PICKS_ELEMENT", Fact::kPicksElement)
      .value("RETURNS_ONLY_INDICES", Fact::kReturnsOnlyIndices)
      .value("STEPS", Fact::kSteps)
      .value("DECOMPOSES", Fact::kDecomposes)
      .value("GRADIENT_JUMPS", Fact::kGradientJumps)
      .value("MAY_RETURN_INPUT", Fact::kMayReturnInput);
  module.def("has_fact", HasFact);
  module.def("hides_write", HidesWrite);
  module.def("communicates", Communicates);
  module.def("is_staged", [](std::string_view name, bool backward) {
    return OperatorFacts(name).IsStaged(backward);
  });
  module.def("unmatched_table_entries",
             [](const std::vector<std::string>& names) { return UnmatchedTableEntries(names); });
}

}  // namespace

PYBIND11_MODULE(_capture, module) {
  BindHooks(module);
  BindModules(module);
  BindSignals(module);
  BindShortfall(module);
  BindMonitor(module);
  BindRegions(module);
  BindReplicas(module);
  BindLocalMeans(module);
  BindFreeBenchmark(module);
  BindOperatorTable(module);
  BindLink(module, Client());
  module.def("settings", Settings);
  module.def("selects_rank", [](int64_t r) { return probe_client_selects_rank(Client(), r) != 0; });
  module.def("lowest_rank", [] { return probe_client_lowest_rank(Client()); });
  module.def("selects_step", [](int64_t s) { return probe_client_selects_step(Client(), s) != 0; });
  module.def("describe_launch", DescribeLaunch);
  module.def("set_rank", SetRank);
  module.def("end_of_step", EndStep);
  module.def("set_step", SetStep);
  module.def("step_is_captured", StepIsCaptured);
  module.def("start", [] { StartCapture(std::nullopt); });
  module.def("start_for_tokens", [](py::handle model, uint64_t first, uint64_t last) {
    StartCapture(TokenRange{model.ptr(), first, last});
  });
  module.def("stop", StopCapture);
  module.def("receiver_of", PythonReceiver);
  module.def(
      "begin_check",
      [](const py::capsule& receiver, const py::function& prepare, bool reruns) {
        const void* pointer = PyCapsule_GetPointer(receiver.ptr(), PROBE_RECEIVER_CAPSULE);
        if (pointer == nullptr) throw py::error_already_set();
        BeginCheck(*static_cast<const probe_receiver*>(pointer), reruns, [&] { prepare(); });
      },
      py::arg("receiver"), py::arg("prepare"), py::arg("reruns") = false);
  module.def("end_check", [] {
    EndCheck();
    ForgetModules();
  });
  module.def("is_on", CaptureIsOn);
  module.def("save",
             [](const py::str& name, std::optional<uint32_t> index, py::handle value,
                bool gradient) { return RecordSaved(name.ptr(), index, value.ptr(), gradient); });
  module.def(
      "raise_alarm", [](const std::string& why) { Sampler::Get().RaiseAlarm(why); }, Aside());
  module.def("write_files", WriteFiles, Aside());
}

}  // namespace probe::capture
