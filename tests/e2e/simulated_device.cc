// An accelerator called "sim", made of host memory and CPU kernels. A copy that need not block is
// delivered late, as a real one is, and every synchronisation is counted. So is pinned memory.

#include <atomic>
#include <bit>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/library.h>

namespace {

constexpr c10::DeviceType kSim = c10::kPrivateUse1;
// An event is done when it has been asked after this many times, or when a later one is.
constexpr int kQueriesUntilDone = 4;

std::atomic<int64_t> synchronisations = 0;
std::atomic<int64_t> deliveries = 0;
std::mutex mutex;
std::vector<std::function<void()>> undelivered;

void Deliver() {
  const std::lock_guard lock(mutex);
  for (const auto& copy : std::exchange(undelivered, {})) copy();
  ++deliveries;
}

struct Event {
  int64_t deliveries_before = deliveries;
  int queries = 0;
};

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* data = std::calloc(std::max<size_t>(size, 1), 1);
    return {data, data, std::free, c10::Device(kSim, 0)};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
} allocator;

// As torch's own, it rounds each block up to a power of two, and never gives one back to the
// system.
struct PinnedAllocator : c10::Allocator {
  struct Block {
    void* data;
    size_t size;
  };
  static inline std::mutex mutex;
  static inline auto& unused = *new std::multimap<size_t, Block*>;
  static inline std::atomic<int64_t> pinned_bytes = 0;

  static void Return(void* context) {
    auto* block = static_cast<Block*>(context);
    const std::lock_guard lock(mutex);
    unused.emplace(block->size, block);
  }

  c10::DataPtr allocate(size_t size) override {
    size = std::bit_ceil(std::max<size_t>(size, 64));
    const std::lock_guard lock(mutex);
    auto found = unused.extract(size);
    if (found.empty()) pinned_bytes += static_cast<int64_t>(size);
    Block* block = found.empty() ? new Block{std::aligned_alloc(64, size), size} : found.mapped();
    return {block->data, block, Return, c10::Device(c10::kCPU)};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
} pinned_allocator;

struct Guard : c10::impl::NoOpDeviceGuardImpl<kSim> {
  c10::Device getDevice() const override { return {kSim, 0}; }
  c10::Device exchangeDevice(c10::Device) const override { return getDevice(); }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, getDevice());
  }
  c10::Stream exchangeStream(c10::Stream) const noexcept override { return getStream(getDevice()); }
  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (*event == nullptr) *event = new Event;
  }
  void block(void*, const c10::Stream&) const override {}
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  bool queryEvent(void* event) const override {
    auto& asked = *static_cast<Event*>(event);
    if (asked.deliveries_before < deliveries) return true;
    if (++asked.queries < kQueriesUntilDone) return false;
    Deliver();
    return true;
  }
  void synchronizeEvent(void*) const override { ++synchronisations, Deliver(); }
  void synchronizeStream(const c10::Stream&) const override { ++synchronisations, Deliver(); }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
};

at::Tensor EmptyStrided(c10::IntArrayRef shape, c10::IntArrayRef strides,
                        std::optional<c10::ScalarType> dtype, std::optional<c10::Layout>,
                        std::optional<c10::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(shape, strides, &allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

at::Tensor Empty(c10::IntArrayRef shape, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout>, std::optional<c10::Device>, std::optional<bool>,
                 std::optional<c10::MemoryFormat> format) {
  return at::detail::empty_generic(shape, &allocator,
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor OnHost(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       tensor.options().device(c10::kCPU));
}

at::Tensor CopyFrom(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (!non_blocking || !to.is_cpu()) return OnHost(to).copy_(OnHost(from)), to;
  const std::lock_guard lock(mutex);
  undelivered.emplace_back([to, values = OnHost(from).clone()] { to.copy_(values); });
  to.zero_();
  return to;
}

at::Tensor CopyFromAndResize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    const at::Tensor room = Empty(from.sizes(), to.scalar_type(), {}, {}, {}, {});
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(room.storage());
    to.unsafeGetTensorImpl()->set_sizes_contiguous(from.sizes());
  }
  return CopyFrom(from, to, false);
}

at::Tensor& SetStorage(at::Tensor& self, c10::Storage storage, int64_t offset,
                       c10::IntArrayRef shape, c10::IntArrayRef strides) {
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  self.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides, offset);
  return self;
}

using MaybeTensor = std::optional<at::Tensor>;
using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// As accelerators do, the next three kernels compute 16-bit values in float32, and round once.
at::Tensor Widened(const MaybeTensor& tensor) {
  if (!tensor || !tensor->defined()) return {};
  return OnHost(*tensor).to(c10::promoteTypes(tensor->scalar_type(), c10::kFloat));
}

Gradients Rounded(const Gradients& wide, const at::Tensor& input, const MaybeTensor& weight) {
  const auto like = [](const at::Tensor& values, const at::Tensor& model) {
    return values.defined() ? values.to(model.options()) : values;
  };
  const at::Tensor& parameter = weight && weight->defined() ? *weight : input;
  const auto& [of_input, of_weight, of_bias] = wide;
  return {like(of_input, input), like(of_weight, parameter), like(of_bias, parameter)};
}

at::Tensor Convolution(const at::Tensor& input, const at::Tensor& weight, const MaybeTensor& bias,
                       c10::IntArrayRef stride, c10::IntArrayRef padding, c10::IntArrayRef dilation,
                       bool transposed, c10::IntArrayRef output_padding, int64_t groups) {
  return at::convolution(Widened(input), Widened(weight), Widened(bias), stride, padding, dilation,
                         transposed, output_padding, groups)
      .to(input.options());
}

Gradients ConvolutionBackward(const at::Tensor& grad, const at::Tensor& input,
                              const at::Tensor& weight, c10::IntArrayRef stride,
                              c10::IntArrayRef padding, c10::IntArrayRef dilation, bool transposed,
                              c10::IntArrayRef output_padding, int64_t groups,
                              std::array<bool, 3> wanted) {
  return Rounded(at::convolution_backward(Widened(grad), Widened(input), Widened(weight),
                                          c10::IntArrayRef{grad.size(1)}, stride, padding, dilation,
                                          transposed, output_padding, groups, wanted),
                 input, weight);
}

Gradients LayerNormBackward(const at::Tensor& grad, const at::Tensor& input, c10::IntArrayRef shape,
                            const at::Tensor& mean, const at::Tensor& rstd,
                            const MaybeTensor& weight, const MaybeTensor& bias,
                            std::array<bool, 3> wanted) {
  return Rounded(
      at::native_layer_norm_backward(Widened(grad), Widened(input), shape, Widened(mean),
                                     Widened(rstd), Widened(weight), Widened(bias), wanted),
      input, weight);
}

// Its schema does not say that it writes the running statistics, so the fallback would lose them.
std::tuple<at::Tensor, at::Tensor, at::Tensor> BatchNorm(const at::Tensor& input,
                                                         const MaybeTensor& weight,
                                                         const MaybeTensor& bias,
                                                         const MaybeTensor& mean,
                                                         const MaybeTensor& variance, bool training,
                                                         double momentum, double eps) {
  const auto host = [](const MaybeTensor& t) {
    return t && t->defined() ? OnHost(*t) : at::Tensor();
  };
  const auto [result, batch_mean, batch_rstd] = at::native_batch_norm(
      OnHost(input), host(weight), host(bias), host(mean), host(variance), training, momentum, eps);
  return {result.to(input.device()), batch_mean.to(input.device()), batch_rstd.to(input.device())};
}

void Fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::native::cpu_fallback(op, stack);
}

// Moves no data. As HCCL, it has no options, and gives no work for a send or a receive in a batch.
struct Backend : c10d::Backend {
  using c10d::Backend::Backend;
  using Work = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;

  const std::string getBackendName() const override { return "sim"; }  // NOLINT
  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override {}
  Work endCoalescing() override { return c10::make_intrusive<c10d::Work>(); }
  Work send(Tensors&, int, int) override { return {}; }
  Work recv(Tensors&, int, int) override { return {}; }
  Work broadcast(Tensors&, const c10d::BroadcastOptions&) override { return {}; }
};

void TakeOverGroup(const c10::intrusive_ptr<c10d::ProcessGroup>& group) {
  const auto backend = c10::make_intrusive<Backend>(group->getRank(), group->getSize());
  backend->setGroupUid(group->getGroupName());
  std::vector<c10::Device> devices = group->getDeviceTypes();
  devices.emplace_back(kSim);
  for (const c10::Device device : devices) {
    // The group keeps one backend of each type, and the one that it has is of the type CUSTOM.
    group->setBackend(device.type(), c10d::ProcessGroup::UCC, backend);
  }
}

const bool registered = [] {
  c10::register_privateuse1_backend("sim");
  c10::SetAllocator(kSim, &allocator);
  c10::impl::registerDeviceGuard(kSim, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", Empty);
  library.impl("empty_strided", EmptyStrided);
  library.impl("_copy_from", CopyFrom);
  library.impl("_copy_from_and_resize", CopyFromAndResize);
  library.impl("set_.source_Storage_storage_offset", SetStorage);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("convolution_overrideable", Convolution);
  library.impl("convolution_backward_overrideable", ConvolutionBackward);
  library.impl("native_batch_norm", BatchNorm);
  library.impl("native_layer_norm_backward", LayerNormBackward);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&Fallback>());
}

TORCH_LIBRARY(sim, library) {
  library.def("synchronisations", [] { return registered ? synchronisations.load() : -1; });
  library.def("pinned_bytes", [] { return PinnedAllocator::pinned_bytes.load(); });
  library.def("take_over_group(__torch__.torch.classes.c10d.ProcessGroup group) -> ()",
              TakeOverGroup);
}
