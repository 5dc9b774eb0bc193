#include "comparator/analysis/compare/alignment.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"

namespace probe::compare {
namespace {

// How far apart partners may lie in windows whose keys agree one by one.
constexpr size_t kNarrowBand = 8;
// This many calls in a row are taken to show where a run goes on.
constexpr size_t kAnchor = 24;
// Fewer calls may well be in the order of their names by chance.
constexpr size_t kLeastSorted = 4;

// What pairing two calls with one key is worth. The constant is the greater part, so that no
// likeness buys a shift that leaves more calls unpaired.
float Likeness(const Features& a, const Features& b) {
  float score = 8;
  score += a.shapes == b.shapes ? 2 : 0;
  score += a.module == b.module ? 2 : 0;
  score += a.arguments == b.arguments ? 2 : 0;
  score += a.values == b.values ? 1 : 0;
  score += a.name == b.name ? 0x1p-6F : 0;
  for (size_t i = 0; i < a.norms.size(); ++i) {
    const float apart = std::abs(a.norms[i] - b.norms[i]);
    score += apart > 0 ? 1 / (1 + 64 * apart / (a.norms[i] + b.norms[i])) : 1;
  }
  return std::isnan(score) ? 8 : score;
}

const Features& At(const std::deque<RecordPair>& waiting, size_t i) {
  return waiting[i].tested->features;
}

// How many calls of `longer`, from `first` on, come before those that `other` has at `first`.
size_t DistanceTo(const std::deque<RecordPair>& longer, const std::deque<RecordPair>& other,
                  size_t first) {
  const size_t length = std::min(kAnchor, other.size() - first);
  for (size_t start = first; length > 0 && start + length <= longer.size(); ++start) {
    size_t i = 0;
    while (i < length && At(longer, start + i).key == At(other, first + i).key &&
           At(longer, start + i).shapes == At(other, first + i).shapes &&
           At(longer, start + i).module == At(other, first + i).module) {
      ++i;
    }
    if (i == length) return start - first;
  }
  return SIZE_MAX;
}

}  // namespace

absl::Status Aligner::Side::Fill(size_t count) {
  while (end == nullptr && waiting.size() < count) {
    auto record = std::make_unique<Record>();
    ABSL_ASSIGN_OR_RETURN(const bool more, stream.Next(*record));
    (more ? waiting.emplace_back().tested : end) = std::move(record);
  }
  return absl::OkStatus();
}

RecordPair Aligner::Side::Take() {
  RecordPair first = std::move(waiting.front());
  waiting.pop_front();
  return first;
}

absl::StatusOr<bool> Aligner::Side::IsSortedByName() {
  for (size_t i = 1;; ++i) {
    ABSL_RETURN_IF_ERROR(Fill(i + 1));
    if (i >= waiting.size()) return waiting.size() >= kLeastSorted;
    const Record &before = *waiting[i - 1].tested, &next = *waiting[i].tested;
    // Saved values have a file of their own, which comes last.
    const auto key = [](const Record& record) {
      return std::pair<bool, std::string_view>(record.call->kind() == v1::Call::KIND_SAVED,
                                               record.name);
    };
    if (key(next) <= key(before)) return false;
  }
}

absl::Status Aligner::RestoreOrder() {
  ABSL_ASSIGN_OR_RETURN(const bool tested_sorted, tested_.IsSortedByName());
  ABSL_ASSIGN_OR_RETURN(const bool reference_sorted, reference_.IsSortedByName());
  if (tested_sorted == reference_sorted) return absl::OkStatus();
  Side &sorted = tested_sorted ? tested_ : reference_,
       &other = tested_sorted ? reference_ : tested_;
  ABSL_RETURN_IF_ERROR(other.Fill(SIZE_MAX));
  absl::flat_hash_map<std::string_view, size_t> places;
  for (const RecordPair& call : other.waiting) places.try_emplace(call.tested->name, places.size());
  std::ranges::stable_sort(sorted.waiting, {}, [&](const RecordPair& call) {
    const auto place = places.find(call.tested->name);
    return place == places.end() ? SIZE_MAX : place->second;
  });
  return absl::OkStatus();
}

std::vector<Aligner::Move> Aligner::BestPath(size_t tested, size_t reference, size_t band) {
  std::vector<Features> others(reference);
  for (size_t j = 0; j < reference; ++j) others[j] = At(reference_.waiting, j);
  // The best that can be had from the calls at (i, j) on.
  const size_t width = reference + 1;
  scores_.assign((tested + 1) * width, 0);
  const auto paired = [&](size_t i, size_t j) {
    const RecordPair& own = tested_.waiting[i];
    const bool free = own.reference == nullptr && own.tested->features.key == others[j].key;
    return free ? Likeness(own.tested->features, others[j]) + scores_[(i + 1) * width + j + 1] : -1;
  };
  for (size_t i = tested; i-- > 0;) {
    const uint64_t key = At(tested_.waiting, i).key;
    float* const row = &scores_[i * width];
    for (size_t j = std::min(reference, i + band + 1); j-- > i - std::min(i, band);) {
      row[j] = std::max({row[j + 1], row[j + width], key == others[j].key ? paired(i, j) : 0});
    }
  }
  std::vector<Move> path;
  for (size_t i = 0, j = 0; i < tested || j < reference;) {
    Move move = i < tested ? Move::kTested : Move::kReference;
    if (i < tested && j < reference) {
      const float without_tested = scores_[(i + 1) * width + j];
      const float without_reference = scores_[i * width + j + 1];
      if (without_reference > without_tested) move = Move::kReference;
      if (paired(i, j) >= std::max(without_tested, without_reference)) move = Move::kBoth;
    }
    path.push_back(move);
    i += move != Move::kReference;
    j += move != Move::kTested;
  }
  return path;
}

absl::StatusOr<std::vector<Aligner::Move>> Aligner::LongSkip(size_t common) {
  ABSL_RETURN_IF_ERROR(tested_.Fill(kFarthest + kWindow));
  ABSL_RETURN_IF_ERROR(reference_.Fill(kFarthest + kWindow));
  const size_t extra = DistanceTo(tested_.waiting, reference_.waiting, common);
  const size_t missing = DistanceTo(reference_.waiting, tested_.waiting, common);
  const size_t skipped = std::min(extra, missing);
  std::vector<Move> path;
  if (skipped == SIZE_MAX || skipped < kWindow / 8) return path;
  path.assign(common, Move::kBoth);
  path.insert(path.end(), skipped, extra == skipped ? Move::kTested : Move::kReference);
  return path;
}

// Threads, and tools, record some calls in another order.
void Aligner::PairOutOfOrder(const std::vector<Move>& path, size_t committed) {
  struct Lone {
    RecordPair* call;
    bool committed;
  };
  std::vector<Lone> own, others;
  for (size_t step = 0, i = 0, j = 0; const Move move : path) {
    if (move == Move::kTested) own.push_back({&tested_.waiting[i], step < committed});
    if (move == Move::kReference) others.push_back({&reference_.waiting[j], step < committed});
    i += move != Move::kReference;
    j += move != Move::kTested;
    ++step;
  }
  for (const Lone& lone : own) {
    const Features& a = lone.call->tested->features;
    for (const Lone& other : others) {
      if (lone.call->reference != nullptr) break;
      if (other.call->tested == nullptr || !(lone.committed || other.committed)) continue;
      const Features& b = other.call->tested->features;
      if (a.values == b.values || (a.key == b.key && a.name == b.name)) {
        lone.call->reference = std::move(other.call->tested);
      }
    }
  }
}

void Aligner::Commit(Move move) {
  RecordPair pair = move == Move::kReference ? RecordPair() : tested_.Take();
  if (move != Move::kTested) {
    std::unique_ptr<Record> other = reference_.Take().tested;
    if (pair.reference != nullptr) aligned_.push_back(std::exchange(pair, {}));
    pair.reference = std::move(other);
  }
  if (pair.tested != nullptr || pair.reference != nullptr) aligned_.push_back(std::move(pair));
}

absl::Status Aligner::AlignWindow() {
  ABSL_RETURN_IF_ERROR(tested_.Fill(kWindow + 1));
  ABSL_RETURN_IF_ERROR(reference_.Fill(kWindow + 1));
  const size_t n = std::min(tested_.waiting.size(), kWindow);
  const size_t m = std::min(reference_.waiting.size(), kWindow);
  // The second half of a window is only a view ahead, unless the run ends there.
  const size_t most_tested = tested_.waiting.size() > n ? kWindow / 2 : SIZE_MAX;
  const size_t most_reference = reference_.waiting.size() > m ? kWindow / 2 : SIZE_MAX;
  size_t common = 0;
  bool same_values = true;
  for (; common < std::min(n, m) && tested_.waiting[common].reference == nullptr; ++common) {
    const Features &a = At(tested_.waiting, common), &b = At(reference_.waiting, common);
    if (a.key != b.key) break;
    same_values &= a.values == b.values;
  }
  const bool in_step = common == n && common == m;
  std::vector<Move> path = in_step && same_values ? std::vector(common, Move::kBoth)
                                                  : BestPath(n, m, in_step ? kNarrowBand : kWindow);
  const auto pairs = static_cast<size_t>(std::ranges::count(path, Move::kBoth));
  if (4 * pairs < 3 * std::min(n, m) && common < kWindow / 2 &&
      std::min(most_tested, most_reference) != SIZE_MAX) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Move> skip, LongSkip(common));
    for (const Move move : skip) Commit(move);
    if (!skip.empty()) return absl::OkStatus();
  }
  size_t committed = 0;
  for (size_t i = 0, j = 0; committed < path.size() && i < most_tested && j < most_reference;) {
    i += path[committed] != Move::kReference;
    j += path[committed++] != Move::kTested;
  }
  // The calls at the end of a window may have their partners just beyond it.
  while (path.size() > committed && path.back() != Move::kBoth) path.pop_back();
  PairOutOfOrder(path, committed);
  for (size_t i = 0; i < committed; ++i) Commit(path[i]);
  if (pairs < m) {
    std::erase_if(reference_.waiting,
                  [](const RecordPair& call) { return call.tested == nullptr; });
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Aligner::Next(RecordPair& pair) {
  if (!std::exchange(started_, true)) ABSL_RETURN_IF_ERROR(RestoreOrder());
  while (aligned_.empty()) {
    if (tested_.end != nullptr && reference_.end != nullptr && tested_.waiting.empty() &&
        reference_.waiting.empty()) {
      pair = {std::move(tested_.end), std::move(reference_.end)};
      return false;
    }
    ABSL_RETURN_IF_ERROR(AlignWindow());
  }
  pair = std::move(aligned_.front());
  aligned_.pop_front();
  return true;
}

}  // namespace probe::compare
