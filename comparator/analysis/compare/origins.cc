#include "comparator/analysis/compare/origins.h"

#include <bit>

#include "absl/hash/hash.h"
#include "common/record/dtype.h"
#include "common/record/reported.h"

namespace probe::compare {
namespace {

constexpr size_t kGeneration = 100'000;

uint64_t Identity(const v1::Tensor& tensor) {
  const v1::Reported reported = Report(tensor);
  const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
  // Many tensors of integers share their extremes.
  const double mean = Info(tensor.dtype()).floating() ? 0 : reported.mean();
  return absl::HashOf(bits(reported.max()), bits(reported.min()), bits(reported.finite_max()),
                      bits(reported.finite_min()), bits(mean));
}

uint64_t Identity(const v1::Tensor& tested, const v1::Tensor& reference) {
  return absl::HashOf(Identity(tested), Identity(reference));
}

}  // namespace

void Origins::Put(uint64_t key, Entry entry) {
  if (recent_.size() == kGeneration) older_ = std::exchange(recent_, {});
  recent_[key] = entry;
}

const Origins::Entry* Origins::Find(uint64_t key) const {
  for (const auto* generation : {&recent_, &older_}) {
    if (const auto found = generation->find(key); found != generation->end()) return &found->second;
  }
  return nullptr;
}

void Origins::Set(const v1::Tensor& tested, const v1::Tensor& reference, Origin origin) {
  Put(Identity(tested, reference), {origin});
}

Origins::Origin Origins::Of(const v1::Tensor& tested, const v1::Tensor& reference) const {
  const Entry* entry = Find(Identity(tested, reference));
  return entry == nullptr ? Origin::kUnknown : entry->origin;
}

void Origins::SetMade(const v1::Tensor& tensor, v1::Divergence* finding) {
  const uint64_t key = Identity(tensor);
  if (finding != nullptr || Find(key) == nullptr) Put(key, {.finding = finding});
}

bool Origins::Made(const v1::Tensor& tensor) const { return Find(Identity(tensor)) != nullptr; }

v1::Divergence* Origins::MadeByLoneCall(const v1::Tensor& tensor) const {
  const Entry* entry = Find(Identity(tensor));
  return entry == nullptr ? nullptr : entry->finding;
}

}  // namespace probe::compare
