// What differs between the releases of torch that probe is fitted to. Each difference is found by
// asking the compiler, and not by version, since vendors' builds lie between the releases.
#pragma once

#include <dlfcn.h>

#include <string>
#include <type_traits>
#include <vector>

#include <ATen/Context.h>
#include <c10/core/Stream.h>

namespace probe {

enum class Float32Use { kMatmul, kConvolution, kRnn };
// The numbers of v1::Precision::Float32.
enum class Float32Mode : uint8_t { kExact = 0, kTf32 = 1, kBFloat16 = 2 };

template <typename Mode, typename Backend, typename Op>
Float32Mode AskFloat32Mode(Mode (at::Context::*ask)(Backend, Op) const, bool cuda, Float32Use use) {
  const auto pick = [use](auto matmul, auto convolution, auto rnn) {
    return use == Float32Use::kMatmul ? matmul : use == Float32Use::kRnn ? rnn : convolution;
  };
  const auto named = [](const Mode& mode, auto tf32, auto bfloat16) {
    return mode == tf32       ? Float32Mode::kTf32
           : mode == bfloat16 ? Float32Mode::kBFloat16
                              : Float32Mode::kExact;
  };
  const at::Context& context = at::globalContext();
  if constexpr (std::is_enum_v<Mode>) {
    const Backend backend = cuda ? Backend::CUDA : Backend::MKLDNN;
    return named((context.*ask)(backend, pick(Op::MATMUL, Op::CONV, Op::RNN)), Mode::TF32,
                 Mode::BF16);
  } else {
    return named((context.*ask)(cuda ? "cuda" : "mkldnn", pick("matmul", "conv", "rnn")), "tf32",
                 "bf16");
  }
}

// What float32 may be rounded to, by CUDA or else by oneDNN.
template <typename Context = at::Context>
Float32Mode Float32ModeOf(bool cuda, Float32Use use) {
  if constexpr (requires { &Context::float32Precision; }) {
    return AskFloat32Mode(&Context::float32Precision, cuda, use);
  } else {
    const Context& context = at::globalContext();
    bool tf32 = cuda ? context.allowTF32CuDNN() : context.allowTF32OneDNN();
    if (use == Float32Use::kMatmul) {
      const at::Float32MatmulPrecision matmul = context.float32MatmulPrecision();
      if (!cuda && matmul == at::Float32MatmulPrecision::MEDIUM) return Float32Mode::kBFloat16;
      tf32 = matmul != at::Float32MatmulPrecision::HIGHEST;
    }
    return tf32 ? Float32Mode::kTf32 : Float32Mode::kExact;
  }
}

// Of the answer of allowFP16ReductionCuBLAS or allowBF16ReductionCuBLAS.
template <typename Option>
bool AllowsReducedPrecision(Option option) {
  if constexpr (std::is_enum_v<Option>) {
    return option == Option::AllowReducedPrecisionWithSplitK;
  } else {
    return option;
  }
}

// Whether the stream is recording a graph. An older torch cannot say, so CUDA's driver is asked.
template <typename Stream>
bool IsCapturing(const Stream& stream) {
  if constexpr (requires { stream.is_capturing(); }) {
    return stream.is_capturing();
  } else {
    if (stream.device_type() != c10::kCUDA) return false;
    const auto find = [](const char* library, const char* name) {
      void* loaded = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
      return loaded == nullptr ? nullptr : dlsym(loaded, name);
    };
    // c10::cuda::CUDAStream::stream(), of a class that holds only a Stream. Its header needs
    // CUDA's.
    static const auto handle = reinterpret_cast<void* (*)(const Stream*)>(
        find("libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv"));
    static const auto ask =
        reinterpret_cast<int (*)(void*, int*)>(find("libcuda.so.1", "cuStreamIsCapturing"));
    int status = 0;
    return handle != nullptr && ask != nullptr && ask(handle(&stream), &status) == 0 && status != 0;
  }
}

// An autograd node, as an edge holds it.
template <typename Node>
auto ShareNode(Node* node) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::intrusive_ptr<Node>::reclaim_copy(node);
  } else {
    return node->shared_from_this();
  }
}

// The global ranks of a c10d::Backend's group; empty if this torch keeps them only in Python.
template <typename Backend>
std::vector<uint64_t> RanksOfBackend([[maybe_unused]] Backend& backend) {
  if constexpr (requires { backend.getBackendOptions()->global_ranks_in_group; }) {
    const auto options = backend.getBackendOptions();
    return options ? options->global_ranks_in_group : std::vector<uint64_t>();
  } else {
    return {};
  }
}

}  // namespace probe
