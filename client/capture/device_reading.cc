#include "client/capture/device_reading.h"

#include <ATen/ops/_neg_view.h>
#include <ATen/ops/cat.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "client/capture/device_statistics.h"
#include "client/capture/own_work.h"
#include "client/capture/record.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

constexpr int64_t kPieceBytes = int64_t{8} << 20;
static_assert(kPieceBytes % PROBE_CHUNK_BYTES == 0 && 4 * kPieceBytes <= PinnedRing::kBytes);

// Cuts `count` elements into pieces, and calls visit(first, length) for each. The last piece takes
// in a remainder that is shorter than a chunk.
template <typename Visit>
void ForEachPiece(int64_t count, int64_t element_size, Visit visit) {
  const int64_t usual = kPieceBytes / element_size;
  for (int64_t first = 0, length = 0; first < count; first += length) {
    const int64_t left = count - first;
    length = (left - usual) * element_size < PROBE_CHUNK_BYTES ? left : usual;
    visit(first, length);
  }
}

// The elements at the row-major positions [first, first + count), side by side. The temporaries on
// the device are at most three times that large, however large the tensor is.
at::Tensor RowMajorRange(const at::Tensor& tensor, int64_t first, int64_t count) {
  const int64_t row = tensor.dim() == 0 ? 1 : tensor.numel() / tensor.size(0);
  const int64_t top = first / row, rows = (first + count - 1) / row - top + 1;
  const int64_t skipped = first - top * row;
  if (row <= count) {
    const at::Tensor covering = tensor.dim() == 0 ? tensor : tensor.narrow(0, top, rows);
    return covering.contiguous().view(-1).narrow(0, skipped, count);
  }
  const int64_t in_top = std::min(count, row - skipped);
  const at::Tensor head = RowMajorRange(tensor.select(0, top), skipped, in_top);
  return rows == 1 ? head
                   : at::cat({head, RowMajorRange(tensor.select(0, top + 1), 0, count - in_top)});
}

}  // namespace

DeviceReading::DeviceReading(const probe_tensor& entry, const TensorTable::Manner& manner)
    : entry_(entry), manner_(manner), client_(Session::Get().client()) {}

PinnedRing::Ticket DeviceReading::Start(const at::Tensor& tensor) {
  if (IsRecordingGraph(tensor.device())) throw CannotRead{PROBE_GAP_GRAPH_RECORDING};
  const OwnWork own;
  at::Tensor raw = tensor.is_conj() ? tensor._conj() : tensor;
  if (raw.is_neg()) raw = at::_neg_view(raw);
  const bool content = (entry_.flags & PROBE_TENSOR_HAS_CONTENT) != 0;
  const at::Tensor reduced = content || manner_.checksums ? at::Tensor() : ReduceOnDevice(raw);
  if (reduced.defined()) {
    Copy(reduced, {.reduced = true});
  } else if ((entry_.flags & PROBE_TENSOR_PACKED) != 0) {
    CopyElements(raw, {.content = content, .elements = true});
  } else if (manner_.checksums ? raw.is_contiguous() : raw.is_non_overlapping_and_dense()) {
    // Statistics need each element once, and a checksum needs them in row-major order too.
    CopyContent(raw, {.content = content, .elements = true});
  } else if (entry_.content_size <= kPieceBytes) {
    shape_ = raw.sizes().vec();
    strides_ = raw.strides().vec();
    CopyContent(raw, {.content = content, .elements = true, .strided = true});
  } else {
    if (content) CopyContent(raw, {.content = true});
    CopyElements(raw, {.elements = true});
  }
  return ticket_;
}

// Copies the memory from the tensor's first element to its last, with the margins.
void DeviceReading::CopyContent(const at::Tensor& tensor, Piece piece) {
  const int64_t size = tensor.element_size(), count = entry_.content_size / size;
  ForEachPiece(count, size, [&](int64_t first, int64_t length) {
    piece.margin_below = first == 0 ? entry_.margin_below_size : 0;
    piece.margin_above = first + length == count ? entry_.margin_above_size : 0;
    Copy(tensor.as_strided({length + (piece.margin_below + piece.margin_above) / size}, {1},
                           entry_.storage_offset + first - piece.margin_below / size),
         piece);
  });
}

// Copies just the elements, in row-major order.
void DeviceReading::CopyElements(const at::Tensor& tensor, const Piece& piece) {
  ForEachPiece(tensor.numel(), tensor.element_size(), [&](int64_t first, int64_t length) {
    Copy(RowMajorRange(tensor, first, length), piece);
  });
}

void DeviceReading::Copy(const at::Tensor& values, const Piece& piece) {
  const c10::Stream stream =
      c10::impl::VirtualGuardImpl(values.device().type()).getStream(values.device());
  const PinnedRing::Reader reader = [weak = weak_from_this(), piece](const at::Tensor& host) {
    if (const auto self = weak.lock()) self->Read(host, piece);
  };
  PinnedRing& ring = PinnedRing::Get();
  std::optional<PinnedRing::Ticket> ticket;
  while (!(ticket = ring.TryCopy(values, stream, reader))) {
    // Earlier calls are submitted before this one's tensors are read, as they are on the host. The
    // flight recorder relies on that order.
    if (!Record::SubmitOldest() && !ring.ReadOldest()) throw CannotRead{PROBE_GAP_GRAPH_RECORDING};
  }
  ticket_ = *ticket;
  ++pieces_started_;
}

void DeviceReading::Read(const at::Tensor& host, const Piece& piece) noexcept try {
  if (refused_) return;
  if (piece.reduced) {
    result_.statistics = StatisticsFrom(host);
    ++pieces_read_;
    return;
  }
  const char* first = static_cast<const char*>(host.const_data_ptr()) + piece.margin_below;
  const int64_t bytes =
      static_cast<int64_t>(host.nbytes()) - piece.margin_below - piece.margin_above;
  const int64_t count = bytes / host.element_size(), stride = 1;
  const probe_view view =
      piece.strided ? probe_view{first, entry_.dtype, entry_.dims, shape_.data(), strides_.data()}
                    : probe_view{first, entry_.dtype, 1, &count, &stride};
  result_.margins.append(first - piece.margin_below, piece.margin_below);
  result_.margins.append(first + bytes, piece.margin_above);
  const size_t earlier = result_.reference.size();
  if (piece.content) result_.reference.resize(earlier + probe_reference_size(bytes));
  probe_statistics unwanted = kNoElements;
  refused_ =
      probe_snapshot(client_, &view, manner_.held, piece.elements ? &result_.statistics : &unwanted,
                     piece.content ? result_.reference.data() + earlier : nullptr) == 0;
  if (piece.elements && manner_.checksums)
    result_.checksum = probe_checksum(&view, result_.checksum);
  ++pieces_read_;
} catch (const std::exception&) {
  return;  // The piece is not counted, so result() reports it.
}

const DeviceReading::Result& DeviceReading::result() const {
  if (refused_) throw CannotRead{PROBE_GAP_QUEUE_FULL};
  if (pieces_read_ != pieces_started_) throw CannotRead{PROBE_GAP_CAPTURE_ERROR};
  return result_;
}

}  // namespace probe::capture
