// Recognises the matrix products and convolutions that apply a module's weight to its input, or
// to its gradient.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "comparator/rules/profile.h"
#include "probe/v1/record.pb.h"

namespace probe::compare {

struct WeightProduct {
  uint32_t data = 0;  // The position, among the call's tensors, of the operand that is no weight.
  // The weight's name, or if it has none the path of the module that made the call.
  std::string recorded_name;
  bool names_weight = false;
  std::string kind;  // See ValueKey::product.
};

// Give it one rank's operators in order. Not thread-safe.
class WeightProducts {
 public:
  // For each whole parameter, as it is first seen.
  void NoteWeight(const v1::Tensor& weight);

  // `inputs` are the positions of the tensors that the call reads.
  std::optional<WeightProduct> Recognise(const v1::Call& call, const std::vector<uint32_t>& inputs,
                                         bool backward);

 private:
  // The name of the one weight of which `tensor` is a copy in a narrower type; empty if there is
  // none.
  std::string OriginalOf(const v1::Tensor& tensor) const;

  // By their numbers of elements.
  absl::flat_hash_map<int64_t, std::vector<std::pair<std::string, TensorProfile>>> weights_;
  // A weight that FSDP has gathered, or that autocast has converted, has no name. These are the
  // fingerprints and the modules of those that the forward pass has used.
  absl::flat_hash_set<std::pair<uint64_t, std::string>> unnamed_;
};

}  // namespace probe::compare
