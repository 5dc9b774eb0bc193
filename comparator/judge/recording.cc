#include "comparator/judge/recording.h"

#include <ATen/ATen.h>

#include "absl/strings/str_cat.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "common/torch/torch_types.h"

namespace probe {
namespace {

constexpr int64_t kAlignment = 64;
// An expanded tensor is small on the wire, however large its dense copy would be.
constexpr int64_t kMaxElements = int64_t{1} << 32;
// A packed tensor gets its gaps back on the bench only up to this size.
constexpr int64_t kMaxSpreadBytes = int64_t{256} << 20;

at::Tensor WithLazyBits(at::Tensor tensor, const v1::Tensor& record) {
  if (record.conjugate()) tensor = tensor._conj();
  return record.negative() ? at::_neg_view(tensor) : tensor;
}

at::Tensor AsNumberIfWrapped(at::Tensor tensor, const v1::Tensor& record) {
  if (record.wrapped_number() && tensor.dim() == 0) {
    tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  return tensor;
}

// The tensor that begins `offset` bytes into `buffer`.
at::Tensor ViewInto(const at::Tensor& buffer, int64_t offset, const v1::Tensor& record) {
  const Layout layout = Layout::Of(record);
  return at::empty({0}, buffer.options().dtype(ToScalarType(record.dtype())))
      .set_(buffer.storage(), offset / Info(record.dtype()).size, Ints(layout.shape),
            Ints(layout.strides));
}

}  // namespace

c10::ScalarType ToScalarType(v1::DType dtype) {
  if (Info(dtype).size == 0) throw CannotJudge{v1::SKIP_UNSUPPORTED, "it has an unknown dtype"};
  return kScalarTypes[dtype];
}

v1::DType DTypeOf(const at::Tensor& tensor) {
  return static_cast<v1::DType>(DTypeNumber(tensor.scalar_type()));
}

bool IsFloating(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_floating_point() || tensor.is_complex());
}

c10::ScalarType Widest(c10::ScalarType type) {
  return c10::isComplexType(type)    ? at::kComplexDouble
         : c10::isFloatingType(type) ? at::kDouble
                                     : type;
}

at::Tensor Plain(const at::Tensor& tensor) {
  if (tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) {
    return tensor;
  }
  return tensor.cpu().resolve_conj().resolve_neg().contiguous();
}

bool SameBits(const at::Tensor& a, const at::Tensor& b) {
  return a.numel() == 0 || std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0;
}

Elements ElementsOf(const at::Tensor& tensor) {
  return {DTypeOf(tensor), tensor.const_data_ptr(), tensor.numel()};
}

at::Tensor Numbers(const at::Tensor& tensor) {
  if (tensor.is_complex()) return at::view_as_real(Plain(tensor).to(at::kComplexDouble));
  return tensor.scalar_type() == at::kDouble ? Plain(tensor) : Plain(tensor).to(at::kDouble);
}

ByteRange::ByteRange(const v1::Tensor& tensor)
    : begin(tensor.storage_offset() * Info(tensor.dtype()).size),
      end(begin + Layout::Of(tensor).Extent() * Info(tensor.dtype()).size) {}

Recording::Recording(const v1::Call& call, const ContentReader& read, const Joining* joining)
    : call_(call),
      read_(read),
      joining_(joining),
      bytes_(call.tensors_size()),
      values_(call.tensors_size()),
      spreads_(call.tensors_size()) {
  for (const v1::Argument& argument : call.arguments()) {
    ForEachTensor(argument.value(), [&](uint32_t position) { operands_.push_back(position); });
  }
  for (const v1::Tensor& tensor : call.tensors()) {
    const std::string& device = tensor.device().text();
    if (!device.empty() && device != "cpu") device_type_ = device.substr(0, device.find(':'));
  }
}

const at::Tensor& Recording::bytes(uint32_t position) const {
  at::Tensor& bytes = bytes_[position];
  if (bytes.defined()) return bytes;
  const v1::Tensor& record = call_.tensors(position);
  if (!record.has_content()) {
    throw CannotJudge{v1::SKIP_NO_DATA, "only its tensors' statistics were captured"};
  }
  if (Layout::Of(record).ElementCount() > kMaxElements) {
    throw CannotJudge{v1::SKIP_UNSUPPORTED, "a tensor has too many elements to replay"};
  }
  at::Tensor loaded = at::empty({static_cast<int64_t>(record.content().size_bytes())}, at::kByte);
  const absl::Status status = read_(record.content(), static_cast<char*>(loaded.data_ptr()));
  if (!status.ok()) {
    throw CannotJudge{absl::IsDataLoss(status) ? v1::SKIP_DAMAGED : v1::SKIP_NO_DATA,
                      std::string(status.message())};
  }
  return bytes = std::move(loaded);
}

const at::Tensor& Recording::at(uint32_t position) const {
  at::Tensor& value = values_[position];
  if (value.defined()) return value;
  const v1::Tensor& record = call_.tensors(position);
  const at::Tensor raw =
      record.packed()
          ? bytes(position).view(ToScalarType(record.dtype())).view(Ints(Layout::Of(record).shape))
          : ViewInto(bytes(position), 0, record);
  return value = WithLazyBits(raw, record);
}

at::Tensor Recording::Take(uint32_t position) const {
  at(position);
  bytes_[position].reset();
  return std::exchange(values_[position], {});
}

const at::Tensor& Recording::Spread(uint32_t position) const {
  at::Tensor& spread = spreads_[position];
  if (!spread.defined() && joining_ != nullptr) {
    spread = joining_->spread(call_.tensors(position).content());
  }
  return spread;
}

Tensors Recording::Dense(bool wide) const {
  Tensors copies(call_.tensors_size());
  for (const uint32_t position : operands_) {
    const at::Tensor& from = at(position);
    const c10::ScalarType type = wide ? Widest(from.scalar_type()) : from.scalar_type();
    copies[position] =
        AsNumberIfWrapped(at::empty(from.sizes(), type).copy_(from), call_.tensors(position));
  }
  return copies;
}

c10::Device Recording::Place(const std::string& recorded, c10::Device bench) const {
  return recorded == "cpu" && device_type_ != "cpu" ? c10::Device(at::kCPU) : bench;
}

void Recording::PlaceOverlapping(const std::vector<uint32_t>& positions, c10::Device bench,
                                 Tensors& out) const {
  const v1::Tensor& first = call_.tensors(positions.front());
  const int64_t origin = ByteRange(first).begin / kAlignment * kAlignment;
  int64_t end = origin;
  for (const uint32_t position : positions) {
    end = std::max(end, ByteRange(call_.tensors(position)).end);
  }
  at::Tensor buffer = at::empty({end - origin}, at::kByte);
  for (const uint32_t position : positions) {
    const v1::Tensor& record = call_.tensors(position);
    const int64_t offset = ByteRange(record).begin - origin;
    if (record.packed()) {
      WithLazyBits(ViewInto(buffer, offset, record), record).copy_(at(position));
    } else if (const at::Tensor& from = bytes(position); from.numel() > 0) {
      std::memcpy(buffer.data_ptr<uint8_t>() + offset, from.const_data_ptr(), from.numel());
    }
  }
  if (!first.wrapped_number()) buffer = buffer.to(Place(first.device().text(), bench));
  for (const uint32_t position : positions) {
    const v1::Tensor& record = call_.tensors(position);
    out[position] = AsNumberIfWrapped(
        WithLazyBits(ViewInto(buffer, ByteRange(record).begin - origin, record), record), record);
  }
}

Tensors Recording::Faithful(c10::Device bench) const {
  std::vector<uint32_t> order = operands_;
  std::ranges::sort(order, {}, [this](uint32_t position) {
    return std::pair(call_.tensors(position).storage(), ByteRange(call_.tensors(position)).begin);
  });
  Tensors copies(call_.tensors_size());
  std::vector<uint32_t> group;
  int64_t group_end = 0;
  for (const uint32_t position : order) {
    const v1::Tensor& record = call_.tensors(position);
    const ByteRange range(record);
    if (record.packed() && (range.end - range.begin > kMaxSpreadBytes ||
                            std::ranges::count(record.strides(), 0) > 0)) {
      copies[position] = at(position).clone().to(Place(record.device().text(), bench));
      continue;
    }
    if (!group.empty() &&
        (call_.tensors(group.back()).storage() != record.storage() || range.begin >= group_end)) {
      PlaceOverlapping(std::exchange(group, {}), bench, copies);
    }
    group_end = group.empty() ? range.end : std::max(group_end, range.end);
    group.push_back(position);
  }
  if (!group.empty()) PlaceOverlapping(group, bench, copies);
  return copies;
}

}  // namespace probe
