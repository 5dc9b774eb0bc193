#include "comparator/analysis/compare/values/unread_results.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/record/dtype.h"

namespace probe::compare {
namespace {

constexpr size_t kMostUnread = 4096;

}  // namespace

void UnreadResults::Add(const FlowNode& node, const Piece& result, const std::string& path) {
  const v1::Call& call = *result.call;
  // The kernels of a compiled graph do not show what they read.
  given_up_ |= call.kind() == v1::Call::KIND_API || by_fingerprint_.size() > kMostUnread;
  if (given_up_) return by_fingerprint_.clear();
  sees_views_ |= call.kind() == v1::Call::KIND_FUNCTION;
  for (const uint64_t input : node.inputs) {
    if (std::ranges::count(node.outputs, input) == 0) by_fingerprint_.erase(input);
  }
  const v1::Tensor& tensor = result.tensor();
  // A single number is mostly one for a log, and may be that of one micro-batch or rank.
  const bool single = std::ranges::all_of(tensor.shape(), [](int64_t size) { return size == 1; });
  if (call.kind() != v1::Call::KIND_OPERATOR || node.backward || node.draws || node.receives ||
      node.inputs.empty() || single || tensor.has_name()) {
    return;
  }
  latest_ = call.sequence();
  const int dimensions = tensor.shape_size();
  const std::string form =
      absl::StrCat(Info(tensor.dtype()).floating() ? "real " : "whole ", dimensions, " ",
                   dimensions > 1 ? tensor.shape(dimensions - 1) : 0);
  by_fingerprint_[node.outputs[0]] = {{.kind = ValueKind::kResult, .path = path, .product = form},
                                      result};
}

void UnreadResults::MoveTo(RankValues& rank) && {
  if (!sees_views_) return;
  std::vector<std::pair<ValueKey, Piece>> results;
  for (auto& [_, result] : by_fingerprint_) results.push_back(std::move(result));
  std::ranges::sort(results, {}, [](const auto& result) { return result.second.call->sequence(); });
  for (auto& [key, piece] : results) {
    std::vector<Piece>& pieces = rank.values[key];
    piece.use = pieces.size();
    pieces.push_back(std::move(piece));
  }
}

}  // namespace probe::compare
