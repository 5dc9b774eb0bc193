#include "client/capture/tensor_table.h"

#include <algorithm>
#include <unordered_map>

#include "client/capture/device_reading.h"
#include "client/capture/own_work.h"
#include "client/capture/readings.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "client/capture/tensor_names.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

constexpr int64_t kMarginBytes = 64;

// A tensor is sent with its gaps, which show what a kernel that ignores strides would read or
// overwrite, unless they make it this many times larger.
constexpr int64_t kMaxSpread = 4;

// Unlike data_ptr, this leaves a copy-on-write storage shared.
const char* FirstElement(const at::Tensor& tensor) {
  return static_cast<const char*>(tensor.storage().data()) +
         tensor.storage_offset() * tensor.element_size();
}

bool Has(const probe_tensor& entry, uint32_t flag) { return (entry.flags & flag) != 0; }

void AddChecksum(const TensorTable::Manner& manner, probe_tensor& entry, const probe_view& view) {
  if (!manner.checksums) return;
  entry.checksum = probe_checksum(&view, 0);
  entry.flags |= PROBE_TENSOR_HAS_CHECKSUM;
}

void SetStatistics(probe_tensor& entry, const probe_statistics& statistics) {
  entry.statistics = statistics;
  if (statistics.min > statistics.max) entry.statistics.min = entry.statistics.max = 0;
  entry.flags |= PROBE_TENSOR_HAS_STATISTICS;
}

}  // namespace

uint32_t DeviceName(c10::Device device) {
  if (device == c10::Device(c10::kCPU)) {
    static const uint32_t cpu = Session::Get().Intern("cpu");
    return cpu;
  }
  thread_local std::unordered_map<c10::Device, uint32_t> names;
  uint32_t& name = names[device];
  if (name == 0) name = Session::Get().Intern(device.str());
  return name;
}

void TensorTable::Reset(const Manner& manner) {
  manner_ = manner;
  device_type_ = c10::kCPU;
  entries_.clear();
  integers_.clear();
  bytes_.clear();
  storages_.clear();
  copies_.clear();
}

void TensorTable::Recall(const TensorTable& earlier) {
  const Manner own = manner_;
  *this = earlier;
  manner_ = own;
  std::ranges::fill(storages_, nullptr);  // Their addresses may have been used again.
}

uint32_t TensorTable::StorageNumber(const c10::StorageImpl* storage) {
  const size_t number = std::find(storages_.begin(), storages_.end(), storage) - storages_.begin();
  if (number == storages_.size()) storages_.push_back(storage);
  return number + 1;
}

void TensorTable::AddGeometry(probe_tensor& entry, c10::IntArrayRef shape,
                              c10::IntArrayRef strides) {
  entry.dims = shape.size();
  entry.geometry = integers_.size();
  integers_.insert(integers_.end(), shape.begin(), shape.end());
  integers_.insert(integers_.end(), strides.begin(), strides.end());
}

void TensorTable::DescribeUnreadable(probe_tensor& entry, const at::Tensor& tensor,
                                     const char* kind) {
  Session& session = Session::Get();
  entry.unreadable = session.Intern(kind);
  if (entry.dtype == 0) {
    entry.other_dtype =
        session.Intern("torch." + std::string(c10::getDtypeNames(tensor.scalar_type()).first));
  }
  if (HasPlainShape(tensor)) AddGeometry(entry, tensor.sizes(), c10::DimVector(tensor.dim(), 0));
}

uint32_t TensorTable::Add(const at::Tensor& tensor, bool with_margins) {
  if (manner_.checksums && (tensor.is_conj() || tensor.is_neg()) &&
      UnreadableKind(tensor) == nullptr) {
    const OwnWork own;
    const uint32_t position = Add(tensor.resolve_conj().resolve_neg(), with_margins);
    if (tensor.requires_grad()) entries_[position].flags |= PROBE_TENSOR_REQUIRES_GRAD;
    return position;
  }
  const uint32_t position = entries_.size();
  probe_tensor& entry = entries_.emplace_back();
  entry.dtype = DTypeNumber(tensor.scalar_type());
  entry.flags =
      (tensor.is_conj() ? PROBE_TENSOR_CONJUGATE : 0) |
      (tensor.is_neg() ? PROBE_TENSOR_NEGATIVE : 0) |
      (tensor.requires_grad() ? PROBE_TENSOR_REQUIRES_GRAD : 0) |
      (tensor.unsafeGetTensorImpl()->is_wrapped_number() ? PROBE_TENSOR_WRAPPED_NUMBER : 0);
  // A subclass's device is its own code's to say.
  if (!tensor.key_set().has(c10::DispatchKey::Python)) entry.device = DeviceName(tensor.device());
  if (const char* kind = UnreadableKind(tensor)) {
    DescribeUnreadable(entry, tensor, kind);
    return position;
  }
  const c10::Device device = tensor.storage().device();
  if (entry.device == 0) entry.device = DeviceName(device);
  if (!device.is_cpu()) device_type_ = device.type();
  AddGeometry(entry, tensor.sizes(), tensor.strides());
  entry.storage_offset = tensor.storage_offset();
  entry.storage = StorageNumber(tensor.storage().unsafeGetStorageImpl());
  if (manner_.depth == Depth::kGeometry) return position;
  const TensorName name = FindTensorName(tensor);
  entry.name = name.name;
  entry.part = name.part;
  entry.sharding = name.sharding;
  if (name.rearranged) entry.flags |= PROBE_TENSOR_REARRANGED;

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
  if (manner_.depth == Depth::kBytes && entry.content_size <= manner_.room) {
    entry.flags |= PROBE_TENSOR_HAS_CONTENT;
    manner_.room -= entry.content_size;
  }
  if (with_margins && !packed && extent > 0 && Has(entry, PROBE_TENSOR_HAS_CONTENT)) {
    entry.margin_below_size = std::min(kMarginBytes, entry.storage_offset * size);
    entry.margin_above_size = std::min(kMarginBytes, above * size);
  }
  if (extent == 0) {
    Read(entry, ViewOf(entry, nullptr));
  } else if (device.is_cpu()) {
    ReadOnHost(entry, tensor);
  } else {
    StartCopy(position, tensor);
  }
  return position;
}

bool TensorTable::any_requires_grad() const {
  return std::ranges::any_of(entries_, [](auto& e) { return Has(e, PROBE_TENSOR_REQUIRES_GRAD); });
}

probe_view TensorTable::ViewOf(const probe_tensor& entry, const char* first) const {
  const int64_t* shape = integers_.data() + entry.geometry;
  return {first, entry.dtype,        entry.dims,
          shape, shape + entry.dims, Has(entry, PROBE_TENSOR_PACKED)};
}

void TensorTable::ReadOnHost(probe_tensor& entry, const at::Tensor& tensor) {
  const probe_view view = ViewOf(entry, FirstElement(tensor));
  if (manner_.held || view.packed != 0) return Read(entry, view);
  Readings& readings = Readings::OfThisThread();
  const bool bytes = Has(entry, PROBE_TENSOR_HAS_CONTENT);
  const Readings::Reading* earlier = readings.Find(tensor);
  if (earlier == nullptr ||
      (bytes && (earlier->reference.empty() || (manner_.judged && earlier->aged)))) {
    Read(entry, view);
    return readings.Keep(tensor, entry.statistics,
                         bytes ? std::string_view(bytes_).substr(entry.reference) : "");
  }
  entry.statistics = earlier->statistics;
  if (char* reference = MakeRoom(entry, view.data))
    std::ranges::copy(earlier->reference, reference);
  entry.flags |= PROBE_TENSOR_HAS_STATISTICS;
  AddChecksum(manner_, entry, view);
}

char* TensorTable::MakeRoom(probe_tensor& entry, const void* first) {
  if (!Has(entry, PROBE_TENSOR_HAS_CONTENT)) return nullptr;
  entry.margins = bytes_.size();
  if (entry.margin_below_size + entry.margin_above_size > 0) {
    const auto* begin = static_cast<const char*>(first);
    bytes_.append(begin - entry.margin_below_size, entry.margin_below_size);
    bytes_.append(begin + entry.content_size, entry.margin_above_size);
  }
  entry.reference = bytes_.size();
  bytes_.resize(bytes_.size() + probe_reference_size(entry.content_size));
  return bytes_.data() + entry.reference;
}

void TensorTable::Read(probe_tensor& entry, const probe_view& view) {
  probe_statistics statistics = kNoElements;
  if (probe_snapshot(Session::Get().client(), &view, manner_.held, &statistics,
                     MakeRoom(entry, view.data)) == 0) {
    throw CannotRead{PROBE_GAP_QUEUE_FULL};
  }
  SetStatistics(entry, statistics);
  AddChecksum(manner_, entry, view);
}

void TensorTable::StartCopy(uint32_t position, const at::Tensor& tensor) {
  auto reading = std::make_shared<DeviceReading>(entries_[position], manner_);
  last_ticket_ = reading->Start(tensor);
  copies_.push_back({position, std::move(reading)});
}

void TensorTable::MarkStreams() { PinnedRing::Get().Mark(); }

bool TensorTable::Land(bool wait) {
  if (!PinnedRing::Get().ReadThrough(last_ticket_, wait)) return false;
  for (const Copy& copy : copies_) {
    const DeviceReading::Result& result = copy.reading->result();
    probe_tensor& entry = entries_[copy.position];
    SetStatistics(entry, result.statistics);
    entry.checksum = result.checksum;
    if (manner_.checksums) entry.flags |= PROBE_TENSOR_HAS_CHECKSUM;
    if (!Has(entry, PROBE_TENSOR_HAS_CONTENT)) continue;
    entry.margins = bytes_.size();
    entry.reference = bytes_.size() + result.margins.size();
    bytes_.append(result.margins).append(result.reference);
  }
  return true;
}

bool TensorTable::MayHaveChanged(uint32_t position, const at::Tensor& tensor) const {
  const probe_tensor& entry = entries_[position];
  if (entry.content_size == 0 || !Has(entry, PROBE_TENSOR_HAS_CONTENT)) return false;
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
