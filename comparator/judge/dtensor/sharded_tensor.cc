#include "comparator/judge/dtensor/sharded_tensor.h"

#include <cmath>
#include <map>

#include <ATen/ATen.h>

#include "absl/hash/hash.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/record/elements.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "common/record/sharding.h"

namespace probe {
namespace {

using MeshPlacement = v1::Sharding::Placement;

// A whole tensor is as many times larger than a rank's part as there are ranks, and the judge holds
// several float64 copies of it.
constexpr int64_t kMostWholeElements = int64_t{1} << 27;

// The rank's place, and the number of places, along the mesh's dimensions of one kind.
std::pair<int64_t, int64_t> PlaceAlong(const v1::Sharding& sharding, MeshPlacement::Kind kind) {
  int64_t place = 0, places = 1;
  for (const MeshPlacement& placement : sharding.placements()) {
    if (placement.kind() != kind) continue;
    place = place * placement.size() + placement.coordinate();
    places *= placement.size();
  }
  return {place, places};
}

// torch gives an empty shard any shape that has no elements.
std::optional<v1::Sharding> ShardingOfPart(v1::Tensor part, const v1::Sharding& declared) {
  if (Layout::Of(part).ElementCount() > 0 || declared.shape().empty()) return ShardingOf(part);
  for (int dim = 0; dim < declared.shape_size(); ++dim) {
    if (std::optional<v1::Sharding> fitting = ShardingOf(part)) return fitting;
    *part.mutable_shape() = declared.shape();
    part.set_shape(dim, 0);
  }
  return ShardingOf(part);
}

}  // namespace

ShardedTensor::ShardedTensor(std::span<const Recording> ranks, uint32_t position)
    : ranks_(ranks), position_(position) {
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const v1::Tensor& part = record(rank);
    if (part.has_unreadable()) {
      obstacle_ = absl::StrCat("could not be read on every rank (", part.unreadable().text(), ")");
    } else if (part.has_type() != is_dtensor() || part.dtype() != record(0).dtype() ||
               (!is_dtensor() && !std::ranges::equal(part.shape(), record(0).shape()))) {
      obstacle_ = "is another kind of tensor on each rank";
    }
  }
  if (obstacle_.empty() && is_dtensor()) ReadShardings();
  if (obstacle_.empty() && is_dtensor()) ReadReduction();
  if (obstacle_.empty()) SortIntoCopies();
}

const v1::Tensor& ShardedTensor::record(size_t rank) const {
  return ranks_[rank].call().tensors(static_cast<int>(position_));
}

std::span<const int64_t> ShardedTensor::shape() const {
  return is_dtensor() ? shardings_[0].shape() : record(0).shape();
}

void ShardedTensor::ReadShardings() {
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    const v1::Tensor& part = record(rank);
    const std::optional<v1::Sharding> declared = ParseSharding(part.sharding().text());
    if (!declared || std::ranges::count(declared->placements(), MeshPlacement::KIND_UNSPECIFIED,
                                        &MeshPlacement::kind) > 0) {
      obstacle_ = "has a placement that probe does not know";
      return;
    }
    std::optional<v1::Sharding> sharding = ShardingOfPart(part, *declared);
    if (sharding && rank > 0) {
      // The ranks of another mesh of the same form may be among them.
      v1::Sharding first = shardings_[0];
      first.set_mesh(sharding->mesh());
      if (!SameLayout(first, *sharding)) sharding.reset();
    }
    if (!sharding) {
      misfits_ = true;
      obstacle_ = absl::StrCat("is marked ", Placements(), ", which does not fit a rank's part, ",
                               DescribeTensor(part.dtype(), part.shape()));
      return;
    }
    shardings_.push_back(*std::move(sharding));
  }
  if (c10::multiply_integers(shape()) > kMostWholeElements) {
    obstacle_ = absl::StrCat("has over ", WithCommas(kMostWholeElements), " elements in all");
  }
}

void ShardedTensor::ReadReduction() {
  const bool floating = Info(record(0).dtype()).floating();
  for (const MeshPlacement& placement : shardings_[0].placements()) {
    if (placement.kind() != MeshPlacement::KIND_PARTIAL || placement.size() == 1) continue;
    std::string_view reduction = placement.reduction();
    bool known = IsOneOf(reduction, {"sum", "product", "min", "max"});
    if (reduction == "avg") {
      known = floating;
      reduction = "sum";
      divisor_ *= placement.size();
    } else if (std::string_view order = reduction; absl::ConsumePrefix(&order, "norm ")) {
      known = floating && absl::SimpleAtod(order, &norm_order_);
      if (std::isinf(norm_order_)) reduction = norm_order_ > 0 ? "max" : "min";
      if (norm_order_ == 0) reduction = "sum";
    }
    // Reductions of two kinds give a result that depends on their order.
    if (!known || (is_partial() && reduction != reduction_)) {
      obstacle_ = absl::StrCat("is marked ", Placements(), ", which probe cannot reduce");
    }
    reduction_ = reduction;
  }
}

void ShardedTensor::SortIntoCopies() {
  std::map<std::pair<std::string, int64_t>, size_t> by_place;
  std::map<std::string, size_t> originals;
  std::vector<std::map<int64_t, size_t>> members;  // Of each copy, by place in the mesh.
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    const std::pair<std::string, int64_t> place =
        is_dtensor() ? std::pair(shardings_[rank].mesh(),
                                 PlaceAlong(shardings_[rank], MeshPlacement::KIND_REPLICATE).first)
                     : std::pair(std::string(), static_cast<int64_t>(rank));
    const size_t copy = by_place.try_emplace(place, copies_.size()).first->second;
    if (copy == copies_.size()) {
      copies_.push_back({.original = originals.try_emplace(place.first, copy).first->second});
      members.emplace_back();
    }
    copy_of_.push_back(copy);
    members[copy][is_dtensor() ? MeshPosition(shardings_[rank]) : 0] = rank;
  }
  const v1::Sharding& layout = is_dtensor() ? shardings_[0] : v1::Sharding::default_instance();
  const int64_t terms = PlaceAlong(layout, MeshPlacement::KIND_PARTIAL).second;
  const int64_t shards = PlaceAlong(layout, MeshPlacement::KIND_SHARD).second;
  for (size_t i = 0; i < copies_.size(); ++i) {
    if (std::ssize(members[i]) != terms * shards) {
      obstacle_ = "lies on other ranks than the call's other tensors";
      return;
    }
    Copy& copy = copies_[i];
    copy.terms.resize(terms);
    for (const auto& [_, rank] : members[i]) {
      const v1::Tensor& part = record(rank);
      copy.terms[terms > 1 ? PlaceAlong(shardings_[rank], MeshPlacement::KIND_PARTIAL).first : 0]
          .push_back(rank);
      copy.fingerprint =
          absl::HashOf(copy.fingerprint, part.content().data(), part.content().digests(),
                       absl::MakeConstSpan(part.strides()), part.conjugate(), part.negative());
    }
  }
}

std::string ShardedTensor::Placements() const {
  const std::optional<v1::Sharding> declared = ParseSharding(record(0).sharding().text());
  return is_dtensor() && declared ? PlacementsText(*declared) : "no DTensor";
}

v1::Tensor ShardedTensor::Describe(size_t copy) const {
  const v1::Tensor& first = record(copies_[copy].terms[0][0]);
  v1::Tensor whole;
  whole.set_dtype(first.dtype());
  whole.mutable_shape()->Assign(shape().begin(), shape().end());
  for (const int64_t stride : RowMajorStrides(shape())) whole.add_strides(stride);
  whole.set_storage(position_ + 1);
  whole.set_wrapped_number(first.wrapped_number());
  *whole.mutable_device() = first.device();
  *whole.mutable_name() = first.name();
  *whole.mutable_part() = first.part();
  whole.mutable_content()->set_size_bytes(c10::multiply_integers(shape()) *
                                          Info(first.dtype()).size);
  // Of the statistics, the judge asks only whether there are such values.
  v1::Statistics& statistics = *whole.mutable_statistics();
  for (const std::vector<size_t>& term : copies_[copy].terms) {
    for (const size_t rank : term) {
      const v1::Statistics& own = record(rank).statistics();
      statistics.set_nan_count(statistics.nan_count() + own.nan_count());
      statistics.set_positive_infinity_count(statistics.positive_infinity_count() +
                                             own.positive_infinity_count());
    }
  }
  return whole;
}

at::Tensor ShardedTensor::JoinShards(const std::vector<size_t>& ranks) const {
  if (ranks.size() == 1) return Plain(ranks_[ranks[0]].Take(position_)).view(Ints(shape()));
  at::Tensor whole = at::empty(Ints(shape()), ToScalarType(record(0).dtype()));
  const int64_t size = whole.element_size();
  for (const size_t rank : ranks) {
    const at::Tensor part = Plain(ranks_[rank].Take(position_));
    ForEachStretch(IndicesOf(shardings_[rank]), shape(),
                   [&](int64_t in_part, int64_t in_whole, int64_t count) {
                     std::memcpy(static_cast<char*>(whole.data_ptr()) + in_whole * size,
                                 static_cast<const char*>(part.const_data_ptr()) + in_part * size,
                                 count * size);
                   });
  }
  return whole;
}

at::Tensor ShardedTensor::Join(size_t copy) const {
  if (!is_partial()) return JoinShards(copies_[copy].terms[0]);
  const bool norm = reduction_.starts_with("norm");
  const c10::ScalarType type = ToScalarType(record(0).dtype());
  at::Tensor whole;
  for (const std::vector<size_t>& ranks : copies_[copy].terms) {
    at::Tensor term = JoinShards(ranks).to(Widest(type));
    if (norm) term = term.pow(norm_order_);
    whole = !whole.defined()          ? term
            : reduction_ == "product" ? whole * term
            : reduction_ == "min"     ? at::minimum(whole, term)
            : reduction_ == "max"     ? at::maximum(whole, term)
                                      : whole + term;
  }
  if (norm) whole = whole.pow(1 / norm_order_);
  return (divisor_ == 1 ? whole : whole / divisor_).to(type);
}

at::Tensor ShardedTensor::Spread(size_t copy) const {
  if (reduction_ != "sum" || !Info(record(0).dtype()).floating()) return {};
  const std::vector<std::vector<size_t>>& terms = copies_[copy].terms;
  at::Tensor sizes = at::zeros(Ints(shape()), at::kDouble);
  for (const std::vector<size_t>& ranks : terms) {
    const at::Tensor term = JoinShards(ranks);
    sizes += term.to(Widest(term.scalar_type())).abs();
  }
  // A reduction in the job rounds once for each further term, and those errors add up at random.
  return sizes.nan_to_num_(0, 0, 0).mul_(std::sqrt(static_cast<double>(terms.size() - 1)) /
                                         divisor_);
}

}  // namespace probe
