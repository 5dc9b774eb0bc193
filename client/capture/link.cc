#include "client/capture/link.h"

#include <array>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>

#include "client/capture/record.h"
#include "client/capture/sampler.h"
#include "client/capture/scope.h"
#include "client/capture/session.h"
#include "client/capture/termination.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

using ErrorText = std::array<char, 4096>;

// A field of the monitor's dataclasses. Making its name anew for each reading would cost more than
// all the rest.
class Field {
 public:
  explicit Field(const char* name) : name_(PyUnicode_InternFromString(name)) {}

  py::object operator()(py::handle owner) const { return py::getattr(owner, name_); }
  template <typename T>
  T As(py::handle owner) const {
    return (*this)(owner).cast<T>();
  }
  // -1 for None.
  int64_t OrNone(py::handle owner) const { return As<std::optional<int64_t>>(owner).value_or(-1); }

 private:
  const py::handle name_;  // Never freed.
};

std::string Utf8(const py::handle text) {
  return py::reinterpret_borrow<py::str>(text)
      .attr("encode")("utf-8", "replace")
      .cast<std::string>();
}

// One step of probe.monitor's Monitoring, as the transport takes it.
class FlatStep {
 public:
  FlatStep(probe_client* client, py::handle step) : client_(client) {
    for (const py::handle reading : step.attr("readings")) AddReading(reading);
    for (const py::handle alert : step.attr("alerts")) AddAlert(alert);
    flat_ = {.step = step.attr("step").cast<uint64_t>(),
             .pipeline_stage = step.attr("pipeline_stage").cast<uint32_t>(),
             .tensor_rank = step.attr("tensor_rank").cast<uint32_t>(),
             .monitored_ranks = step.attr("monitored_ranks").cast<uint32_t>(),
             .reading_count = static_cast<uint32_t>(readings_.size()),
             .alert_count = static_cast<uint32_t>(alerts_.size()),
             .readings = readings_.data(),
             .alerts = alerts_.data()};
  }

  probe_monitoring& get() { return flat_; }

 private:
  uint32_t Intern(const py::object& text) const {
    Py_ssize_t size = 0;
    if (const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) {
      return probe_intern(client_, utf8, size);
    }
    PyErr_Clear();  // It has a lone surrogate.
    const std::string mended = Utf8(text);
    return probe_intern(client_, mended.data(), mended.size());
  }

  static probe_statistics StatisticsOf(py::handle from) {
    static const Field min("min"), max("max"), sum("sum"), squares("sum_of_squares"),
        nans("nan_count"), above("positive_infinity_count"), below("negative_infinity_count");
    return {min.As<double>(from),     max.As<double>(from),    sum.As<double>(from),
            squares.As<double>(from), nans.As<uint64_t>(from), above.As<uint64_t>(from),
            below.As<uint64_t>(from)};
  }

  void AddReading(py::handle from) {
    static const Field stream("stream"), name("name"), kind("kind"), stage("virtual_stage"),
        micro_step("micro_step"), order("order"), dtype("dtype"), shape("shape"),
        elements("elements"), statistics("statistics"), near_zero("near_zero_count"),
        sharing("sharing"), histogram("histogram");
    const py::object figures = statistics(from), type = dtype(from);
    const auto& sizes = shapes_.emplace_back(shape.As<std::vector<int64_t>>(from));
    const auto& bins = histograms_.emplace_back(histogram.As<std::vector<uint64_t>>(from));
    readings_.push_back(
        {.statistics = figures.is_none() ? probe_statistics{} : StatisticsOf(figures),
         .elements = elements.As<uint64_t>(from),
         .micro_step = micro_step.OrNone(from),
         .near_zero_count = near_zero.OrNone(from),
         .shape = sizes.data(),
         .histogram = bins.data(),
         .stream = stream.As<int32_t>(from),
         .dtype = THPDtype_Check(type.ptr())
                      ? DTypeNumber(reinterpret_cast<THPDtype*>(type.ptr())->scalar_type)
                      : 0,
         .sharing = sharing.As<int32_t>(from),
         .name = Intern(name(from)),
         .kind = Intern(kind(from)),
         .virtual_stage = stage.As<uint32_t>(from),
         .order = order.As<uint32_t>(from),
         .dims = static_cast<uint32_t>(sizes.size()),
         .bins = static_cast<uint32_t>(bins.size()),
         .has_statistics = !figures.is_none()});
  }

  void AddAlert(py::handle from) {
    const auto expected = from.attr("expected").cast<std::optional<double>>();
    alerts_.push_back({.value = from.attr("value").cast<double>(),
                       .expected = expected.value_or(0),
                       .message = messages_.emplace_back(Utf8(from.attr("message"))).c_str(),
                       .reading = from.attr("reading").cast<uint32_t>(),
                       .rule = Intern(from.attr("rule")),
                       .statistic = Intern(from.attr("statistic")),
                       .has_expected = expected.has_value()});
  }

  probe_client* const client_;
  probe_monitoring flat_{};
  std::vector<probe_reading> readings_;
  std::vector<probe_alert> alerts_;
  // What those point at.
  std::deque<std::vector<int64_t>> shapes_;
  std::deque<std::vector<uint64_t>> histograms_;
  std::deque<std::string> messages_;
};

// Hands the session's client the records and counts that capture still holds.
void SubmitFinished() {
  Record::SubmitFinished(true);
  Sampler::Get().Report(true);
}

// A client is destroyed with its link only if nothing has used it.
class Link {
 public:
  static Link ForCapture(const std::optional<std::string>& path, const std::string& overrides) {
    ErrorText error{};
    return {probe_client_create(path ? path->c_str() : nullptr, overrides.c_str(), error.data(),
                                error.size()),
            error};
  }

  static Link ForMonitor(const std::string& config, const std::string& origin) {
    ErrorText error{};
    return {probe_monitor_create(config.c_str(), origin.c_str(), error.data(), error.size()),
            error};
  }

  probe_client* client() const { return client_; }

  void Connect(const std::string& default_run, uint32_t rank, const std::string& environment) {
    std::ignore = unused_.release();
    ErrorText error{};
    if (probe_client_connect(client_, default_run.c_str(), rank, environment.c_str(), error.data(),
                             error.size()) == 0) {
      throw py::value_error(error.data());
    }
    GuardClient(client_);
  }

  void BecomeSession(probe_client*& job_client) {
    std::ignore = unused_.release();
    if (job_client != nullptr) SubmitFinished();
    Session::Create(job_client = client_);
  }

  void Send(py::handle step, double peer_threshold, uint32_t full_steps, bool send_recorder) const {
    FlatStep flat(client_, step);
    flat.get().peer_threshold = peer_threshold;
    flat.get().full_steps = full_steps;
    flat.get().send_recorder = send_recorder;
    const py::gil_scoped_release release;
    probe_submit_monitoring(client_, &flat.get());
  }

  std::pair<bool, bool> TakeOrders() const {
    probe_orders orders;
    probe_client_orders(client_, &orders);
    return {orders.full_step != 0, orders.send_recorder != 0};
  }

 private:
  Link(probe_client* client, const ErrorText& error)
      : client_(client), unused_(client, probe_client_destroy) {
    if (client == nullptr) throw py::value_error(error.data());
  }

  probe_client* client_;
  std::unique_ptr<probe_client, decltype(&probe_client_destroy)> unused_;
};

}  // namespace

void BindLink(py::module_& module, probe_client*& job_client) {
  module.def("ordered_steps",
             [&job_client] { return job_client == nullptr ? 0 : probe_ordered_steps(job_client); });
  using Blocking = py::call_guard<Unobserved, py::gil_scoped_release>;
  module.def("submit_finished", SubmitFinished, Blocking());
  py::class_<Link>(module, "Link")
      .def_static("for_capture", Link::ForCapture)
      .def_static("for_monitor", Link::ForMonitor)
      .def_property_readonly("run",
                             [](const Link& link) { return probe_client_run(link.client()); })
      .def("goes_with",
           [](const Link& link, const Link& other) {
             return probe_same_destination(link.client(), other.client()) != 0;
           })
      .def("connect", &Link::Connect)
      .def("become_session", [&job_client](Link& link) { link.BecomeSession(job_client); })
      .def("send", &Link::Send)
      .def("order_capture",
           [](const Link& link, uint32_t steps) { probe_order_capture(link.client(), steps); })
      .def("take_orders", &Link::TakeOrders)
      .def(
          "drain",
          [](const Link& link, double seconds, bool goodbye) {
            return probe_client_drain(link.client(), seconds, goodbye);
          },
          Blocking())
      .def(
          "await_verdicts",
          [](const Link& link, double seconds) {
            return probe_client_await_verdicts(link.client(), seconds);
          },
          Blocking())
      .def("failure", [](const Link& link,
                         size_t index) { return probe_client_failure(link.client(), index); })
      .def("close", [](const Link& link) { CloseClient(link.client()); }, Blocking());
}

}  // namespace probe::capture
