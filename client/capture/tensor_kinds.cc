#include "client/capture/tensor_kinds.h"

#include <algorithm>
#include <vector>

#include <c10/core/impl/VirtualGuardImpl.h>

#include "client/capture/host.h"
#include "common/torch/torch_releases.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

constexpr int64_t kMaxDimensions = 64;

thread_local std::vector<const c10::StorageImpl*> arriving;

}  // namespace

at::Tensor Unwrapped(const at::Tensor& tensor) {
  if (!tensor.key_set().has(c10::DispatchKey::Python)) return tensor;
  const at::Tensor inner = WrappedBy(tensor);
  return inner.defined() ? Unwrapped(inner) : tensor;
}

const char* UnreadableKind(const at::Tensor& tensor) {
  if (tensor.key_set().has_backend(c10::BackendComponent::MetaBit)) return "meta";
  if (tensor.is_nested()) return "nested";
  if (tensor.key_set().has(c10::DispatchKey::Python) &&
      (!HasPlainShape(tensor) || !tensor.has_storage() ||
       tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks() == nullptr)) {
    return "subclass";
  }
  if (tensor.is_quantized()) return "quantized";
  if (tensor.is_mkldnn()) return "mkldnn";
  if (tensor.layout() != c10::kStrided) return "sparse";
  if (tensor._is_zerotensor()) return "lazy zero";
  if (!tensor.has_storage() || tensor.key_set().has_any(c10::functorch_transforms_ks) ||
      tensor.key_set().has(c10::DispatchKey::Functionalize)) {
    return "storage-less";
  }
  if (std::ranges::count(arriving, tensor.storage().unsafeGetStorageImpl()) > 0)
    return "still arriving";
  if (tensor.dim() > kMaxDimensions) return "many-dimensional";
  return DTypeNumber(tensor.scalar_type()) == 0 ? c10::toString(tensor.scalar_type()) : nullptr;
}

void NoteArriving(const at::Tensor& tensor) {
  if (tensor.is_cpu() && tensor.has_storage())
    arriving.push_back(tensor.storage().unsafeGetStorageImpl());
}

void ForgetArrivals() { arriving.clear(); }

bool IsRecordingGraph(c10::Device device) {
  return !device.is_cpu() &&
         IsCapturing(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

bool HasPlainShape(const at::Tensor& tensor) {
  return !tensor.is_nested() && !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

void ForEachTensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) ForEachTensor(item, visit);
}

int64_t Extent(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return 0;
  const c10::IntArrayRef shape = tensor.sizes(), strides = tensor.strides();
  int64_t extent = 1;
  for (size_t d = 0; d < shape.size(); ++d) extent += (shape[d] - 1) * strides[d];
  return extent;
}

bool Overlap(const at::Tensor& a, const at::Tensor& b) {
  if (!a.has_storage() || !b.has_storage() || !a.is_alias_of(b) || UnreadableKind(a) != nullptr ||
      UnreadableKind(b) != nullptr) {
    return false;
  }
  const auto begin = [](const at::Tensor& t) { return t.storage_offset() * t.element_size(); };
  const auto end = [&](const at::Tensor& t) { return begin(t) + Extent(t) * t.element_size(); };
  return begin(a) < end(b) && begin(b) < end(a);
}

}  // namespace probe::capture
