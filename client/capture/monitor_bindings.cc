#include "client/capture/monitor_bindings.h"

#include <string>
#include <string_view>

#include <ATen/PythonTorchFunctionTLS.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "client/capture/device_statistics.h"
#include "client/capture/meter.h"
#include "client/capture/own_work.h"
#include "client/transport/probe_tools.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

// While one exists, no __torch_function__ is called.
class Plainly {
 public:
  Plainly() { Tls::set_disabled_state(at::impl::TorchFunctionDisabledState::ALL_DISABLED); }
  ~Plainly() { Tls::set_disabled_state(before_); }

 private:
  using Tls = at::impl::PythonTorchFunctionTLS;
  const at::impl::TorchFunctionDisabledState before_ = Tls::get_disabled_state();
};

py::object Unseen(const py::function& function, const py::args& args) {
  const Unobserved unobserved;
  const OwnWork own;
  const Plainly plainly;
  return function(*args);
}

py::tuple ToPython(const Meter::Measurement& measured) {
  return py::make_tuple(measured.row, measured.order, measured.dtype,
                        py::tuple(py::cast(measured.shape)));
}

void BindMeter(py::module_& module) {
  py::class_<ModuleEdges>(module, "ModuleEdges").def(py::init<const std::vector<at::Tensor>&>());
  py::class_<Fetch>(module, "Fetch")
      .def(py::init<const at::Tensor&>())
      .def("arrived", &Fetch::Arrived)
      .def("wait", &Fetch::Wait, py::call_guard<py::gil_scoped_release>());
  py::class_<Meter, std::shared_ptr<Meter>>(module, "Meter")
      .def(py::init())
      .def("set_near_zero", &Meter::set_near_zero)
      .def("measure", [](Meter& meter, const at::Tensor& x) { return ToPython(meter.Measure(x)); })
      .def("sign_agreement",
           [](Meter& meter, const at::Tensor& a, const at::Tensor& b) {
             return ToPython(meter.SignAgreement(a, b));
           })
      .def("adam_bins",
           [](Meter& meter, const at::Tensor& m, const at::Tensor& v, const at::Tensor& step,
              double beta1, double beta2, double epsilon) {
             const auto [update, ratio] = meter.AdamBins(m, v, step, beta1, beta2, epsilon);
             return std::pair(ToPython(update), ToPython(ratio));
           })
      .def("watch", &Meter::Watch)
      .def("arrivals", &Meter::arrivals)
      .def("take_gradients",
           [](Meter& meter) {
             const auto [gradients, problem] = meter.TakeGradients();
             py::list list;
             for (const auto& [token, each] : gradients)
               list.append(std::pair(token, ToPython(each)));
             return std::pair(list, problem);
           })
      .def("end_step", &Meter::EndStep)
      .def("join_streams", &Meter::JoinStreams);
}

// Runs one of probe_tools.h's functions, and returns its text or raises that as `error`.
template <typename Call>
std::string Ask(PyObject* error, Call call) {
  const char* text = nullptr;
  const bool done = [&] {
    const py::gil_scoped_release released;
    return call(&text) != 0;
  }();
  if (done) return text;
  PyErr_SetString(error, text);
  throw py::error_already_set();
}

}  // namespace

void BindMonitor(py::module_& module) {
  BindMeter(module);
  module.def("unseen", Unseen);
  module.def("widest_float", [](c10::Device device) { return WidestFloat(device.type()); });
  module.def("crc32c", [](std::string_view b) { return probe_crc32c(b.data(), b.size()); });
  module.def("make_folder", [](const std::string& path) {
    Ask(PyExc_OSError, [&](auto text) { return probe_make_folder(path.c_str(), text); });
  });
  module.def("write_file", [](const std::string& path, std::string_view bytes, bool append) {
    Ask(PyExc_OSError, [&](auto text) {
      return probe_write_file(path.c_str(), bytes.data(), bytes.size(), append, text);
    });
  });
  module.def("set_aside_earlier_jobs", [](const std::string& root, const std::string& folder_name,
                                          bool by_step, const std::string& environment) {
    return Ask(PyExc_OSError, [&](auto text) {
      return probe_set_aside_earlier_jobs(root.c_str(), folder_name.c_str(), by_step,
                                          environment.c_str(), text);
    });
  });
  module.def("mark_job_folder", [](const std::string& folder, const std::string& environment) {
    Ask(PyExc_OSError, [&](auto text) {
      return probe_mark_job_folder(folder.c_str(), environment.c_str(), text);
    });
  });
  module.def(
      "write_signs", [](const std::string& folder, std::string_view name, const at::Tensor& x) {
        TORCH_CHECK(x.is_cpu() && x.is_contiguous() && x.element_size() == 1, "these are no signs");
        const probe_view view{x.const_data_ptr(), DTypeNumber(x.scalar_type()),
                              static_cast<uint32_t>(x.dim()), x.sizes().data(), x.strides().data()};
        Ask(PyExc_OSError, [&](auto text) {
          return probe_write_signs(folder.c_str(), name.data(), name.size(), &view, text);
        });
      });
  module.def("read_config_text", [](const std::string& path) {
    return py::bytes(Ask(PyExc_ValueError,
                         [&](auto text) { return probe_read_config_text(path.c_str(), text); }));
  });
  module.def("read_monitor_config", [](std::string_view bytes, const std::string& origin) {
    return Ask(PyExc_ValueError, [&](auto text) {
      return probe_read_monitor_config(bytes.data(), bytes.size(), origin.c_str(), text);
    });
  });
}

}  // namespace probe::capture
