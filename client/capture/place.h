// Which elements of which memory a tensor is.
#pragma once

#include <cstddef>

#include <ATen/core/Tensor.h>
#include <c10/util/hash.h>

namespace probe::capture {

// Two tensors have equal places if they are the same view of the same storage. A place keeps the
// storage's address from being used again, and not its memory.
class Place {
 public:
  // `tensor` has a storage and strides.
  explicit Place(const at::Tensor& tensor)
      : storage_(tensor.storage().getWeakStorageImpl()),
        dtype_(tensor.scalar_type()),
        conjugate_(tensor.is_conj()),
        negative_(tensor.is_neg()),
        geometry_(tensor.sizes()) {
    geometry_.append(tensor.strides().begin(), tensor.strides().end());
    geometry_.push_back(tensor.storage_offset());
  }

  const void* storage() const { return storage_._unsafe_get_target(); }

  bool operator==(const Place& other) const {
    return storage() == other.storage() && dtype_ == other.dtype_ &&
           conjugate_ == other.conjugate_ && negative_ == other.negative_ &&
           geometry_ == other.geometry_;
  }

  struct Hash {
    size_t operator()(const Place& place) const {
      return c10::get_hash(place.storage(), c10::IntArrayRef(place.geometry_));
    }
  };

 private:
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
  c10::ScalarType dtype_;
  bool conjugate_;
  bool negative_;
  c10::SmallVector<int64_t, 9> geometry_;
};

}  // namespace probe::capture
