#include "client/capture/precision.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>

#include "common/torch/torch_releases.h"
#include "common/torch/torch_types.h"

namespace probe::capture {

probe_precision PrecisionOn(c10::DeviceType device) {
  const at::Context& context = at::globalContext();
  const bool cuda = device == c10::kCUDA;
  // torch.set_float32_matmul_precision sets oneDNN's flags too, so they serve every other backend.
  const auto mode = [cuda](Float32Use use) {
    return static_cast<uint8_t>(Float32ModeOf(cuda, use));
  };
  return {
      .matmul = mode(Float32Use::kMatmul),
      .convolution = mode(Float32Use::kConvolution),
      .rnn = mode(Float32Use::kRnn),
      .float16_reduction = cuda && AllowsReducedPrecision(context.allowFP16ReductionCuBLAS()),
      .bfloat16_reduction = cuda && AllowsReducedPrecision(context.allowBF16ReductionCuBLAS()),
      .float16_accumulation = cuda ? context.allowFP16AccumulationCuBLAS()
                                   : device == c10::kCPU && context.allowFP16ReductionCPU(),
      .default_dtype = static_cast<uint8_t>(DTypeNumber(c10::get_default_dtype_as_scalartype())),
      .deterministic = context.deterministicAlgorithms(),
  };
}

uint8_t AutocastDType() {
  if (c10::impl::tls_local_dispatch_key_set().excluded_.has_all(c10::autocast_dispatch_keyset)) {
    return 0;
  }
  for (const c10::DeviceType device :
       {c10::kCUDA, c10::kPrivateUse1, c10::kXPU, c10::kMPS, c10::kHPU, c10::kCPU}) {
    if (at::autocast::is_autocast_enabled(device)) {
      return DTypeNumber(at::autocast::get_autocast_dtype(device));
    }
  }
  return 0;
}

}  // namespace probe::capture
