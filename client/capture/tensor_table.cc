#include "client/capture/tensor_table.h"

#include <algorithm>
#include <unordered_map>

#include <ATen/ops/_neg_view.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "client/capture/session.h"
#include "common/torch_types.h"

namespace probe::capture {
namespace {

constexpr int64_t kMarginBytes = 64;
constexpr int64_t kMaxDimensions = 64;
// A tensor is sent with its gaps, which show what a kernel that ignores strides would read or
// overwrite, unless they make it this many times larger.
constexpr int64_t kMaxSpread = 4;

// Why the tensor's memory cannot be read as a strided array, or null.
const char* UnreadableKind(const at::Tensor& tensor) {
  if (tensor.is_nested()) return "nested";
  if (tensor.is_quantized()) return "quantized";
  if (tensor.is_mkldnn()) return "mkldnn";
  if (tensor.layout() != c10::kStrided) return "sparse";
  if (tensor.is_meta()) return "meta";
  if (tensor._is_zerotensor()) return "lazy zero";
  if (!tensor.has_storage()) return "storage-less";
  if (tensor.dim() > kMaxDimensions) return "many-dimensional";
  return DTypeNumber(tensor.scalar_type()) == 0 ? c10::toString(tensor.scalar_type()) : nullptr;
}

int64_t Extent(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return 0;
  const c10::IntArrayRef shape = tensor.sizes(), strides = tensor.strides();
  int64_t extent = 1;
  for (size_t d = 0; d < shape.size(); ++d) extent += (shape[d] - 1) * strides[d];
  return extent;
}

// Unlike data_ptr, this leaves a copy-on-write storage shared.
const char* FirstElement(const at::Tensor& tensor) {
  return static_cast<const char*>(tensor.storage().data()) +
         tensor.storage_offset() * tensor.element_size();
}

bool Has(const probe_tensor& entry, uint32_t flag) { return (entry.flags & flag) != 0; }

}  // namespace

uint32_t DeviceName(c10::Device device) {
  thread_local std::unordered_map<c10::Device, uint32_t> names;
  uint32_t& name = names[device];
  if (name == 0) name = Session::Get().Intern(device.str());
  return name;
}

void TensorTable::Reset(bool read_values) {
  read_values_ = read_values;
  device_type_ = c10::kCPU;
  entries_.clear();
  integers_.clear();
  bytes_.clear();
  storages_.clear();
  copies_.clear();
  streams_.clear();
  events_.clear();
  bytes_in_flight_ = 0;
}

uint32_t TensorTable::StorageNumber(const c10::StorageImpl* storage) {
  const size_t number = std::find(storages_.begin(), storages_.end(), storage) - storages_.begin();
  if (number == storages_.size()) storages_.push_back(storage);
  return number + 1;
}

uint32_t TensorTable::Add(const at::Tensor& tensor, bool with_margins) {
  const uint32_t position = entries_.size();
  probe_tensor& entry = entries_.emplace_back();
  entry.dtype = DTypeNumber(tensor.scalar_type());
  entry.device = DeviceName(tensor.device());
  if (!tensor.is_cpu()) device_type_ = tensor.device().type();
  entry.flags =
      (tensor.is_conj() ? PROBE_TENSOR_CONJUGATE : 0) |
      (tensor.is_neg() ? PROBE_TENSOR_NEGATIVE : 0) |
      (tensor.requires_grad() ? PROBE_TENSOR_REQUIRES_GRAD : 0) |
      (tensor.unsafeGetTensorImpl()->is_wrapped_number() ? PROBE_TENSOR_WRAPPED_NUMBER : 0);
  if (const char* kind = UnreadableKind(tensor)) {
    entry.unreadable = Session::Get().Intern(kind);
    return position;
  }
  entry.dims = tensor.dim();
  entry.geometry = integers_.size();
  integers_.insert(integers_.end(), tensor.sizes().begin(), tensor.sizes().end());
  integers_.insert(integers_.end(), tensor.strides().begin(), tensor.strides().end());
  entry.storage_offset = tensor.storage_offset();
  entry.storage = StorageNumber(tensor.storage().unsafeGetStorageImpl());
  if (!read_values_) return position;

  const int64_t size = tensor.element_size();
  const int64_t extent = Extent(tensor);
  const int64_t above =
      static_cast<int64_t>(tensor.storage().nbytes()) / size - entry.storage_offset - extent;
  if (extent > 0 && (above < 0 || tensor.storage().data() == nullptr)) {
    entry.unreadable = Session::Get().Intern("unallocated");  // As a parameter that FSDP freed.
    return position;
  }
  const bool packed = extent > kMaxSpread * tensor.numel();
  if (packed) entry.flags |= PROBE_TENSOR_PACKED;
  entry.content_size = (packed ? tensor.numel() : extent) * size;
  if (with_margins && !packed && extent > 0 && Session::Get().wants_bytes()) {
    entry.margin_below_size = std::min(kMarginBytes, entry.storage_offset * size);
    entry.margin_above_size = std::min(kMarginBytes, above * size);
  }
  if (extent > 0 && !tensor.is_cpu()) {
    StartCopy(position, tensor);
  } else {
    Read(entry, ViewOf(entry, extent > 0 ? FirstElement(tensor) : nullptr));
  }
  return position;
}

probe_view TensorTable::ViewOf(const probe_tensor& entry, const char* first) const {
  const int64_t* shape = integers_.data() + entry.geometry;
  return {first, entry.dtype,        entry.dims,
          shape, shape + entry.dims, Has(entry, PROBE_TENSOR_PACKED)};
}

void TensorTable::Read(probe_tensor& entry, const probe_view& view) {
  Session& session = Session::Get();
  char* reference = nullptr;
  if (session.wants_bytes()) {
    const auto* first = static_cast<const char*>(view.data);
    entry.margins = bytes_.size();
    if (entry.margin_below_size + entry.margin_above_size > 0) {
      bytes_.append(first - entry.margin_below_size, entry.margin_below_size);
      bytes_.append(first + entry.content_size, entry.margin_above_size);
    }
    entry.reference = bytes_.size();
    bytes_.resize(bytes_.size() + probe_reference_size(entry.content_size));
    reference = bytes_.data() + entry.reference;
    entry.flags |= PROBE_TENSOR_HAS_CONTENT;
  }
  if (probe_snapshot(session.client(), &view, &entry.statistics, reference) == 0) {
    throw CannotRead{PROBE_GAP_QUEUE_FULL};
  }
  entry.flags |= PROBE_TENSOR_HAS_STATISTICS;
}

void TensorTable::StartCopy(uint32_t position, const at::Tensor& tensor) {
  const c10::Stream stream =
      c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device());
  if (stream.is_capturing()) throw CannotRead{PROBE_GAP_GRAPH_RECORDING};
  if (std::count(streams_.begin(), streams_.end(), stream) == 0) streams_.push_back(stream);

  // Below autograd, so that no node is made and no version counted.
  const c10::impl::ExcludeDispatchKeyGuard plain(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  at::Tensor raw = tensor.is_conj() ? tensor._conj() : tensor;
  if (raw.is_neg()) raw = at::_neg_view(raw);
  const probe_tensor& entry = entries_[position];
  const int64_t size = tensor.element_size();
  const int64_t bytes = entry.margin_below_size + entry.content_size + entry.margin_above_size;
  raw = Has(entry, PROBE_TENSOR_PACKED)
            ? raw.contiguous()
            : raw.as_strided({bytes / size}, {1},
                             entry.storage_offset - entry.margin_below_size / size);
  // The stream's order makes this copy see the tensor as it is now.
  copies_.push_back({position, raw.to(raw.options().device(c10::kCPU), /*non_blocking=*/true)});
  bytes_in_flight_ += bytes;
}

void TensorTable::MarkStreams() {
  for (const c10::Stream& stream : streams_)
    events_.emplace_back(stream.device_type()).record(stream);
}

bool TensorTable::Land(bool wait) {
  for (size_t i = 0; i < events_.size(); ++i) {
    // While a graph is being recorded, even asking after an event spoils it.
    const c10::Device device = streams_[i].device();
    if (!wait && c10::impl::VirtualGuardImpl(device.type()).getStream(device).is_capturing()) {
      return false;
    }
    if (events_[i].query()) continue;
    if (!wait) return false;
    events_[i].synchronize();
  }
  for (const Copy& copy : copies_) {
    probe_tensor& entry = entries_[copy.position];
    probe_view view = ViewOf(entry, FirstElement(copy.host) + entry.margin_below_size);
    if (view.packed != 0) view.strides = copy.host.strides().data();
    Read(entry, view);
  }
  return true;
}

bool TensorTable::MayHaveChanged(uint32_t position, const at::Tensor& tensor) const {
  const probe_tensor& entry = entries_[position];
  if (entry.content_size == 0 || !Session::Get().wants_bytes()) return false;
  const probe_view before = ViewOf(entry, nullptr);
  // A kernel may have reshaped or freed its operand, so the old layout is not to be trusted.
  const bool same_layout = tensor.sizes() == c10::IntArrayRef(before.shape, before.dims) &&
                           tensor.strides() == c10::IntArrayRef(before.strides, before.dims) &&
                           DTypeNumber(tensor.scalar_type()) == entry.dtype &&
                           (tensor.storage_offset() + Extent(tensor)) * tensor.element_size() <=
                               static_cast<int64_t>(tensor.storage().nbytes());
  if (!same_layout || !tensor.is_cpu()) return true;
  const probe_view now = ViewOf(entry, FirstElement(tensor));
  return probe_unchanged(&now, bytes_.data() + entry.reference) == 0;
}

bool TensorTable::SameBytes(uint32_t a, uint32_t b) const {
  const auto reference = [this](const probe_tensor& entry) {
    return std::string_view(bytes_).substr(entry.reference,
                                           probe_reference_size(entry.content_size));
  };
  return reference(entries_[a]) == reference(entries_[b]);
}

void TensorTable::Export(probe_call& call) const {
  call.tensors = entries_.data();
  call.tensor_count = entries_.size();
  call.integers = integers_.data();
  call.integer_count = integers_.size();
  call.bytes = bytes_.data();
  call.byte_count = bytes_.size();
}

}  // namespace probe::capture
