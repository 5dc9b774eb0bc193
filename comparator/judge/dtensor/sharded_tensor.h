// One tensor of a DTensor call, as the ranks hold it between them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comparator/judge/recording.h"

namespace probe {

// The ranks fall into copies. The ranks of one copy hold the whole tensor once: they lie on one
// mesh, and at one place along each of its dimensions that replicates. A tensor that is no DTensor
// has a copy on each rank. Ranks are known here by their places in `ranks`.
class ShardedTensor {
 public:
  // `position` is in the tensors of each rank's call. `ranks` must outlive this.
  ShardedTensor(std::span<const Recording> ranks, uint32_t position);

  // What keeps the whole tensor from being put together, in words that follow its name. Empty if
  // nothing does. The methods that take a copy need that to be so.
  const std::string& obstacle() const { return obstacle_; }
  // The obstacle is that the ranks' parts are not what the placements say.
  bool misfits() const { return misfits_; }

  bool is_dtensor() const { return record(0).has_type(); }
  bool is_partial() const { return !reduction_.empty(); }
  // "Shard(0), Partial(sum)".
  std::string Placements() const;

  size_t copies() const { return copies_.size(); }
  size_t CopyOf(size_t rank) const { return copy_of_[rank]; }
  // The first of the copies that should equal this one.
  size_t Original(size_t copy) const { return copies_[copy].original; }
  // Two copies with one fingerprint have the same bytes.
  uint64_t Fingerprint(size_t copy) const { return copies_[copy].fingerprint; }

  // The record of a row-major tensor with the whole shape. Its content has a size and no digests.
  v1::Tensor Describe(size_t copy) const;
  // The next two read the parts, and throw as Recording does. Partial values are reduced in
  // float64, and rounded once.
  at::Tensor Join(size_t copy) const;
  // See Joining::spread.
  at::Tensor Spread(size_t copy) const;

 private:
  struct Copy {
    // The ranks whose shards make up each of the values that are reduced. One unless it is partial.
    std::vector<std::vector<size_t>> terms;
    size_t original = 0;
    uint64_t fingerprint = 0;
  };

  const v1::Tensor& record(size_t rank) const;
  void ReadShardings();
  void ReadReduction();
  void SortIntoCopies();
  std::span<const int64_t> shape() const;
  at::Tensor JoinShards(const std::vector<size_t>& ranks) const;

  std::span<const Recording> ranks_;
  uint32_t position_;
  std::vector<v1::Sharding> shardings_;  // By rank. Empty for a tensor that is no DTensor.
  std::string obstacle_;
  bool misfits_ = false;
  std::string reduction_;  // Empty unless it is partial. An average is a sum over `divisor_`.
  double divisor_ = 1;
  double norm_order_ = 0;
  std::vector<Copy> copies_;
  std::vector<size_t> copy_of_;
};

}  // namespace probe
