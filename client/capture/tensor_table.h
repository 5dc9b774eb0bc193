// The tensors of one call: their geometry, aliasing and values.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "client/capture/filter.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

// Thrown when a call must be given up for one of the PROBE_GAP reasons.
struct CannotRead {
  int32_t reason;
};

// What probe_snapshot adds a tensor's first elements to.
inline constexpr probe_statistics kNoElements{.min = INFINITY, .max = -INFINITY};

class DeviceReading;

// The interned "cpu" or "cuda:1".
uint32_t DeviceName(c10::Device device);

// Host tensors are read at once. A device's are copied to the host on their own stream, through
// the pinned ring, and are complete after Land. Methods may throw CannotRead, or what torch throws.
class TensorTable {
 public:
  struct Manner {
    Depth depth = Depth::kGeometry;
    bool judged = false;  // A verdict will rest on the bytes.
    bool held = false;    // They go to the flight recorder.
    bool checksums = false;
    // Tensors beyond this many bytes get only their statistics.
    int64_t room = INT64_MAX;
  };

  void Reset(const Manner& manner);

  // Takes over the tensors of an earlier call, at the same positions. This table must be empty.
  void Recall(const TensorTable& earlier);

  // Takes the tensor as it is now, and returns its position.
  uint32_t Add(const at::Tensor& tensor, bool with_margins);
  probe_tensor& at(uint32_t position) { return entries_[position]; }
  bool any_requires_grad() const;

  // False if `tensor` is known to hold the bytes that it had at `position`, or cannot be compared.
  bool MayHaveChanged(uint32_t position, const at::Tensor& tensor) const;
  // After Land.
  bool SameBytes(uint32_t a, uint32_t b) const;

  // An accelerator if any tensor is on one.
  c10::DeviceType device_type() const { return device_type_; }
  // Whether Land is needed.
  bool in_flight() const { return !copies_.empty(); }

  // Call after the last Add, if copies are in flight.
  static void MarkStreams();
  // Reads the copies from devices. Returns false if they have not all arrived and `wait` is false,
  // or if a graph is being recorded.
  bool Land(bool wait);

  // Points `call` at this table's arrays.
  void Export(probe_call& call) const;

 private:
  struct Copy {
    uint32_t position;
    std::shared_ptr<DeviceReading> reading;
  };

  uint32_t StorageNumber(const c10::StorageImpl* storage);
  void StartCopy(uint32_t position, const at::Tensor& tensor);
  probe_view ViewOf(const probe_tensor& entry, const char* first) const;
  void DescribeUnreadable(probe_tensor& entry, const at::Tensor& tensor, const char* kind);
  void AddGeometry(probe_tensor& entry, c10::IntArrayRef shape, c10::IntArrayRef strides);
  void ReadOnHost(probe_tensor& entry, const at::Tensor& tensor);
  // Notes the margins around `first`, and returns room for the reference; null without bytes.
  char* MakeRoom(probe_tensor& entry, const void* first);
  void Read(probe_tensor& entry, const probe_view& view);

  Manner manner_;
  c10::DeviceType device_type_ = c10::kCPU;
  std::vector<probe_tensor> entries_;
  std::vector<int64_t> integers_;
  std::string bytes_;
  std::vector<const c10::StorageImpl*> storages_;
  std::vector<Copy> copies_;
  uint64_t last_ticket_ = 0;  // The ring's, of the last copy.
};

}  // namespace probe::capture
