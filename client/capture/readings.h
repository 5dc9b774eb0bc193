// Lets the records of one API call, or of one autograd node, share their readings of a tensor.
//
// An API's record and its operators' mostly have the same tensors. A reading is reused only while
// nothing but torch's own code can have run, and every operator that it ran has been seen.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// There is one for each thread.
class Readings {
 public:
  struct Reading {
    // Keeps the storage's address from being used again, and not its memory.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage{c10::intrusive_ptr<c10::StorageImpl>()};
    int64_t offset = 0;
    int64_t count = 0;
    uint64_t spread =
        0;  // 0 if it is dense, and else a hash of its sizes and strides, in any order.
    c10::ScalarType dtype = c10::ScalarType::Undefined;
    probe_statistics statistics{};
    std::string reference;  // Empty if the bytes were not taken.
    // A kernel has run since. A wrong one may write anywhere, and the next must not be blamed.
    bool aged = false;
  };

  static Readings& OfThisThread();

  // Both forget everything. Readings are kept only after Begin, and only if `builtin` says that
  // what runs is torch's own, and its operators are being sent.
  void Begin(bool builtin);
  void End();
  void Age();

  // The calls below need a tensor that is on the host, and is not packed.
  const Reading* Find(const at::Tensor& tensor) const;
  void Keep(const at::Tensor& tensor, const probe_statistics& statistics,
            std::string_view reference);
  // For a tensor, of any kind, whose storage is written.
  void Forget(const at::Tensor& tensor);

 private:
  void Clear();

  bool open_ = false;
  // The first `used_` count; the rest keep their strings' memory.
  std::vector<Reading> readings_;
  size_t used_ = 0;
};

}  // namespace probe::capture
