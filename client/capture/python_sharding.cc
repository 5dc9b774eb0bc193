#include "client/capture/python_sharding.h"

#include <string_view>

#include <torch/csrc/utils/pybind.h>

#include "client/capture/dynamo_callback.h"
#include "client/capture/local_mean.h"
#include "client/capture/python_attribute.h"
#include "client/capture/scope.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

// None if the function raises, as it may for an object of another release of torch. The tensor is
// then recorded as any other.
py::object AskAboutSharding(const char* function, const auto&... arguments) {
  static PyObject* const module = py::module_::import("probe._sharding").release().ptr();
  const Unobserved unobserved;
  const DynamoCallback uncompiled{py::none()};
  try {
    return py::handle(module).attr(function)(arguments...);
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    return py::none();
  }
}

uint32_t InternSharding(const py::object& text) {
  const auto view = text.is_none() ? std::string_view() : text.cast<std::string_view>();
  return view.empty() ? 0 : Session::Get().Intern(view);
}

}  // namespace

uint32_t ShardingOfSpec(py::handle spec) {
  return InternSharding(AskAboutSharding("of_dtensor", spec));
}

std::optional<uint32_t> WhyCallIsNotPlain(const std::string& name, py::handle dtensor) {
  const py::object why = AskAboutSharding("why_not_plain", name, dtensor);
  return why.is_none() ? std::nullopt : std::optional(InternSharding(why));
}

void BindLocalMeans(py::module_& module) {
  module.def("follow_local_means", FollowLocalMeans);
  module.def("record_mean_of_wholes", [](const at::Tensor& mean, const py::function& whole_of) {
    RecordMeanOfWholes(mean, [&](const at::Tensor& part, const std::string& role) {
      const py::object whole = whole_of(part, role);
      return whole.is_none() ? at::Tensor() : whole.cast<at::Tensor>();
    });
  });
}

Replication Replication::Of(PyObject* module) {
  if (!InheritsFrom(module, "DistributedDataParallel")) return {};
  const py::object answer = AskAboutSharding("of_replicas", py::handle(module));
  if (answer.is_none()) return {};
  Replication replication{InternSharding(answer[py::int_(0)])};
  for (const py::handle parameter : answer[py::int_(1)])
    replication.ignored.insert(parameter.ptr());
  return replication;
}

uint32_t DeclaredSharding(PyObject* parameter, const Replication& replication) {
  if (OwnAttribute(parameter, "tensor_model_parallel") == Py_True) {
    return InternSharding(AskAboutSharding("of_partition", py::handle(parameter)));
  }
  return replication.ignored.contains(parameter) ? 0 : replication.sharding;
}

}  // namespace probe::capture
