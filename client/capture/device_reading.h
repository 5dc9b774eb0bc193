// Reads a tensor that lies on an accelerator, in pieces that pass through the pinned ring.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "client/capture/pinned_ring.h"
#include "client/capture/tensor_table.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

// Each piece is hashed and queued as it arrives, so a tensor of any size needs no more host memory
// than the ring and the queue. The pieces may be read by any thread. If the reading is dropped
// first, they are not read at all.
class DeviceReading : public std::enable_shared_from_this<DeviceReading> {
 public:
  struct Result {
    probe_statistics statistics = kNoElements;
    uint32_t checksum = 0;
    // These are empty unless the entry has content.
    std::string margins;  // The lower, and then the upper.
    std::string reference;
  };

  // `entry` says what is wanted of the tensor.
  DeviceReading(const probe_tensor& entry, const TensorTable::Manner& manner);

  // Starts the copies on the device's current stream, and returns the last one's ticket. Whenever
  // the ring is full it waits for earlier copies. Throws CannotRead, or what torch throws.
  PinnedRing::Ticket Start(const at::Tensor& tensor);

  // For after the ring has read that ticket. Throws CannotRead if a piece was lost.
  const Result& result() const;

 private:
  // What one piece is, and what is taken from it.
  struct Piece {
    bool reduced = false;   // It holds statistics that the device has taken.
    bool content = false;   // Its bytes are the next part of the content.
    bool elements = false;  // It counts towards the statistics and the checksum.
    bool strided = false;   // It is the tensor's whole extent, and has its shape and strides.
    int64_t margin_below = 0, margin_above = 0;  // The bytes at its ends that are neither.
  };

  void CopyContent(const at::Tensor& tensor, Piece piece);
  void CopyElements(const at::Tensor& tensor, const Piece& piece);
  void Copy(const at::Tensor& values, const Piece& piece);
  void Read(const at::Tensor& host, const Piece& piece) noexcept;

  const probe_tensor entry_;
  const TensorTable::Manner manner_;
  probe_client* const client_;
  std::vector<int64_t> shape_, strides_;  // Only if there is a strided piece.
  PinnedRing::Ticket ticket_ = 0;
  int64_t pieces_started_ = 0;
  // These change under the ring's lock.
  int64_t pieces_read_ = 0;
  bool refused_ = false;  // The queue had no room for a piece.
  Result result_;
};

}  // namespace probe::capture
