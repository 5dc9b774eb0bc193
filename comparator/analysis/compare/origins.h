// Remembers where the tensors of a step came from.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

// Tensors are known by their extremes, which views and transposes keep. Only the latest 100,000 or
// more are remembered. Not thread-safe.
class Origins {
 public:
  enum class Origin : char { kUnknown, kRounding, kDiverged, kUninitialised };

  // Of a pair of tensors that differ.
  void Set(const v1::Tensor& tested, const v1::Tensor& reference, Origin origin);
  Origin Of(const v1::Tensor& tested, const v1::Tensor& reference) const;

  // A recorded call made the tensor. `finding` is that call's, if only one run makes it.
  void SetMade(const v1::Tensor& tensor, v1::Divergence* finding = nullptr);
  bool Made(const v1::Tensor& tensor) const;
  v1::Divergence* MadeByLoneCall(const v1::Tensor& tensor) const;

 private:
  struct Entry {
    Origin origin = Origin::kUnknown;
    v1::Divergence* finding = nullptr;
  };
  void Put(uint64_t key, Entry entry);
  const Entry* Find(uint64_t key) const;

  absl::flat_hash_map<uint64_t, Entry> recent_;
  absl::flat_hash_map<uint64_t, Entry> older_;
};

}  // namespace probe::compare
