// Keeps the operators that probe itself runs away from everything that watches the job's.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace probe::capture {

// While one exists, the thread's operators reach no observer, dispatch mode, tracer or autocast,
// make no autograd node and count no version.
class OwnWork {
 public:
  OwnWork() = default;

 private:
  static constexpr c10::DispatchKeySet kWatchers =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset |
      c10::python_ks |
      c10::DispatchKeySet({c10::DispatchKey::Tracer, c10::DispatchKey::PythonDispatcher,
                           c10::DispatchKey::PreDispatch,
                           c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
                           c10::DispatchKey::FuncTorchDynamicLayerBackMode});

  const at::DisableRecordFunctionGuard unobserved_;
  const c10::impl::ExcludeDispatchKeyGuard plain_{kWatchers};
};

}  // namespace probe::capture
