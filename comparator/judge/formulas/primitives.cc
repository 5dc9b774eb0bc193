// The `prims` operators in the graphs that Inductor is given. torch defines them only in Python.
#include <ATen/ATen.h>
#include <ATen/core/PhiloxRNGEngine.h>

#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

// Inductor's kernels for the CPU start one Philox engine for each element, from 32 bits of the seed
// and the element's row-major position.
template <typename Number, typename Draw>
at::Tensor DrawEach(const Arguments& a, Draw draw) {
  const auto seed = static_cast<uint32_t>(a["seed"].tensor().item<int64_t>());
  at::Tensor drawn = at::empty(a["size"].integers(), c10::CppTypeToScalarType<Number>::value);
  auto* numbers = drawn.data_ptr<Number>();
  for (int64_t i = 0, count = drawn.numel(); i < count; ++i) {
    at::Philox4_32 engine(seed, 0, static_cast<uint32_t>(i));
    numbers[i] = draw(engine);
  }
  return drawn;
}

Results Random(const Arguments& a) {
  if (a["mode"].text() == "randn") {
    return {DrawEach<double>(a, [](at::Philox4_32& engine) { return engine.randn(10); })};
  }
  return {DrawEach<double>(a, [](at::Philox4_32& engine) {
    // 31 bits, rounded to float32 and kept below 1.
    return static_cast<float>(engine() & INT32_MAX) * std::nextafter(0x1p-31F, 0.0F);
  })};
}

Results RandomIntegers(const Arguments& a) {
  const auto low = static_cast<uint64_t>(a["low"].integer());
  const uint64_t range = static_cast<uint64_t>(a["high"].integer()) - low;
  TORCH_CHECK(range > 0, "the range of random integers is empty");
  return {DrawEach<int64_t>(a, [&](at::Philox4_32& engine) {
    const uint64_t first = engine();
    return static_cast<int64_t>((first | (uint64_t{engine()} << 32)) % range + low);
  })};
}

// Where each window of a pooling begins along one of the last `dims` dimensions of `pooled`.
at::Tensor WindowStarts(const Arguments& a, const at::Tensor& pooled, int64_t dims, int64_t dim) {
  std::vector<int64_t> shape(dims - dim, 1);
  shape[0] = -1;
  return at::arange(pooled.size(dim - dims), at::kLong).view(shape) *
             a["stride"].integers().at(dim) -
         a["padding"].integers().at(dim);
}

// The second result has the place of each maximum within its window.
Results MaxPoolWithOffsets(const Arguments& a) {
  const at::Tensor input = a["self"].tensor();
  const std::vector<int64_t> window = a["kernel_size"].integers();
  const std::vector<int64_t> dilation = a["dilation"].integers();
  const auto dims = static_cast<int64_t>(window.size());
  const auto pool = dims == 2 ? at::max_pool2d_with_indices : at::max_pool3d_with_indices;
  auto [values, indices] = pool(input, window, a["stride"].integers(), a["padding"].integers(),
                                dilation, a["ceil_mode"].flag());
  at::Tensor offsets = at::zeros_like(indices);
  for (int64_t dim = dims - 1, weight = 1; dim >= 0; weight *= window[dim--]) {
    const int64_t length = input.size(dim - dims);
    const at::Tensor within = indices.remainder(length) - WindowStarts(a, values, dims, dim);
    offsets += within.floor_divide(dilation.at(dim)) * weight;
    indices = indices.floor_divide(length);
  }
  return {values, offsets.to(at::kChar)};
}

Results OffsetsToIndices(const Arguments& a, const std::vector<int64_t>& window,
                         const std::vector<int64_t>& lengths,
                         const std::vector<int64_t>& dilation) {
  at::Tensor offsets = a["self"].tensor().to(at::kLong);
  at::Tensor indices = at::zeros_like(offsets);
  const auto dims = static_cast<int64_t>(window.size());
  for (int64_t dim = dims - 1, weight = 1; dim >= 0; weight *= lengths.at(dim--)) {
    const at::Tensor within = dim == 0 ? offsets : offsets.remainder(window[dim]);
    indices += (WindowStarts(a, offsets, dims, dim) + within * dilation.at(dim)) * weight;
    offsets = offsets.floor_divide(window[dim]);
  }
  return {indices};
}

}  // namespace

void AddPrimitiveFormulas(FormulaTable& prims) {
  prims["iota"] = [](const Arguments& a) -> Results {
    const at::Tensor steps = at::arange(a["length"].integer(), at::kLong) * a["step"].integer();
    return {(steps + a["start"].integer()).to(a["dtype"].value().toScalarType())};
  };
  prims["fma"] = [](const Arguments& a) -> Results {
    const auto operand = [&](size_t position) {
      const Argument given = a.At(position);
      return given.value().isTensor() ? given.tensor()
                                      : at::scalar_tensor(given.real(), at::kDouble);
    };
    return {operand(0) * operand(1) + operand(2)};
  };
  prims["rev"] = [](const Arguments& a) -> Results {
    return {a["a"].tensor().flip(a["dims"].integers())};
  };
  prims["prepare_softmax_online"] = [](const Arguments& a) -> Results {
    const at::Tensor x = a["a"].tensor();
    const at::Tensor greatest = x.amax(a["dim"].integer(), true);
    return {greatest, (x - greatest).exp().sum(a["dim"].integer(), true)};
  };
  prims["inductor_force_stride_order"] = [](const Arguments& a) -> Results {
    return {a["input"].tensor().clone()};
  };
  prims["inductor_lookup_seed"] = [](const Arguments& a) -> Results {
    return {a["seeds"].tensor()[a["index"].integer()].clone()};
  };
  prims["inductor_random"] = Random;
  prims["inductor_randint"] = RandomIntegers;
  prims["_low_memory_max_pool_with_offsets"] = MaxPoolWithOffsets;
  prims["_low_memory_max_pool_offsets_to_indices"] = [](const Arguments& a) {
    return OffsetsToIndices(a, a["kernel_size"].integers(), a["input_size"].integers(),
                            a["dilation"].integers());
  };
  // As torch 2.7 has those two.
  prims["_low_memory_max_pool2d_with_offsets"] = MaxPoolWithOffsets;
  prims["_low_memory_max_pool2d_offsets_to_indices"] = [](const Arguments& a) {
    return OffsetsToIndices(a, {1, a["kernel_w"].integer()}, {1, a["input_w"].integer()}, {1, 1});
  };
}

}  // namespace probe
