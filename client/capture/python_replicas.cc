#include "client/capture/python_replicas.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <vector>

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "client/capture/controller.h"
#include "client/capture/dynamo_callback.h"
#include "client/capture/flat_values.h"
#include "client/capture/own_work.h"
#include "client/capture/record.h"
#include "client/capture/sampler.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "client/capture/tensor_names.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

constexpr int64_t kWindowElements = 1024;

// A weight's number, its name, the text of its sharding, and the weight.
using Replica = std::tuple<int64_t, std::string, std::string, at::Tensor>;

// Adjacent elements of the weight's memory, at a place that follows from the step alone. Undefined
// if the weight has none to read.
at::Tensor WindowOf(const at::Tensor& weight, uint64_t step) {
  const at::Tensor plain = Unwrapped(weight);
  if (UnreadableKind(plain) != nullptr || plain.numel() == 0 ||
      !plain.is_non_overlapping_and_dense() || plain.storage().nbytes() < plain.nbytes()) {
    return {};
  }
  const uint64_t windows = (plain.numel() + kWindowElements - 1) / kWindowElements;
  const auto first = static_cast<int64_t>((Mix(Mix(1, step), 0) >> 16) % windows) * kWindowElements;
  const OwnWork own;
  return plain.as_strided({std::min(kWindowElements, plain.numel() - first)}, {1},
                          plain.storage_offset() + first);
}

// See IsReplicaSample in common/record/across_ranks.h.
void RecordReplicaSample(const std::vector<Replica>& replicas) {
  Session& session = Session::Get();
  const probe_label label = session.NextLabel(session.Intern("Replicas.sample"));
  const Record::Heading heading{
      .kind = Record::Kind::kApi, .op = label, .depth = Depth::kStatistics, .checksums = true};
  Record::Pointer record = Record::Begin(heading, {.site = {.api = label}, .in_optimizer = true});
  if (record == nullptr) return;
  const auto add_list = [&](std::string_view name, auto item_of) {
    record->Add({PROBE_LIST, session.Intern(name), std::ssize(replicas)});
    for (const Replica& replica : replicas) record->Add(c10::IValue(item_of(replica)), {});
  };
  record->Arguments([&] {
    add_list("numbers", [](const Replica& replica) { return std::get<0>(replica); });
    add_list("names", [](const Replica& replica) { return std::get<1>(replica); });
    add_list("shardings", [](const Replica& replica) { return std::get<2>(replica); });
    add_list("windows", [&](const Replica& replica) {
      return WindowOf(std::get<3>(replica), session.step());
    });
  });
  Record::Finish(std::move(record));
}

void SampleReplicas(const py::function& choose) {
  const uint64_t step = Session::Get().step();
  if (!StepIsUnderBudget() || !Sampler::Get().WantsReplicaSample(step)) return;
  const Sampler::Clock::time_point start = Sampler::Clock::now();
  const Unobserved unobserved;
  try {
    const auto replicas = choose(step).cast<std::vector<Replica>>();
    if (!replicas.empty()) RecordReplicaSample(replicas);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;  // Ctrl-C is for the job.
    probe_gap(Session::Get().client(), PROBE_GAP_CAPTURE_ERROR, step, error.what());
  }
  Sampler::Get().ChargeReplicaSample(Sampler::Clock::now() - start);
}

}  // namespace

void DeclareReplicas(PyObject* optimizer) {
  static PyObject* const function =
      py::object(py::module_::import("probe._replicas").attr("at_optimizer_step")).release().ptr();
  Session& session = Session::Get();
  if (session.local() || session.settings().to_folder != 0) return;
  const DynamoCallback uncompiled{py::none()};
  for (const py::handle each : py::handle(function)(py::handle(optimizer))) {
    const auto [number, name, sharding, weight] = each.cast<Replica>();
    DeclareSharding(weight, session.Intern(name), session.Intern(sharding));
  }
}

void BindReplicas(py::module_& module) { module.def("sample_replicas", SampleReplicas); }

}  // namespace probe::capture
