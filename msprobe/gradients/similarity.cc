#include "msprobe/gradients/similarity.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "comparator/analysis/compare/difference.h"
#include "msprobe/gradients/gradient_folder.h"

namespace probe::gradients {
namespace {

namespace fs = std::filesystem;
using Kind = Finding::Kind;

// A gradient that is zero in exact arithmetic, as that of attention's key bias is, holds only
// rounding errors, whose signs mean nothing. In float32 they are below this share of the step's
// typical element.
constexpr double kNegligible = 1e-6;
// A limit that is met exactly is not to be missed by a rounding.
constexpr double kSlack = 1e-12;

// A NaN agrees with nothing. Against msprobe's file, zero and negative are one.
int64_t EqualSigns(const Signs& a, const Signs& b, int64_t elements) {
  const auto word = [elements](const std::string& bits, size_t at) {
    uint64_t taken = 0;
    if (at < bits.size()) bits.copy(reinterpret_cast<char*>(&taken), sizeof taken, at);
    const int64_t left = elements - 8 * static_cast<int64_t>(at);
    return left >= 64 ? taken : taken & ((uint64_t{1} << left) - 1);
  };
  const bool both_know = !a.negative.empty() && !b.negative.empty();
  int64_t differing = 0;
  for (size_t at = 0; at < a.positive.size(); at += sizeof(uint64_t)) {
    const uint64_t ap = word(a.positive, at), an = word(a.negative, at);
    const uint64_t bp = word(b.positive, at), bn = word(b.negative, at);
    differing += std::popcount((ap ^ bp) | (both_know ? an ^ bn : 0) | (ap & an) | (bp & bn));
  }
  return elements - differing;
}

// The name without what DDP, torch.compile, FSDP and checkpointing put into it.
std::string Unwrapped(std::string_view name) {
  std::vector<std::string_view> parts = absl::StrSplit(name, '.');
  std::erase_if(parts, [](std::string_view part) {
    return part == "_orig_mod" || part == "_checkpoint_wrapped_module" ||
           part == "_fsdp_wrapped_module";
  });
  while (parts.size() > 1 && parts.front() == "module") parts.erase(parts.begin());
  return absl::StrJoin(parts, ".");
}

// One run's step.
struct Side {
  Side(fs::path folder, std::vector<Gradient> read)
      : rank(std::move(folder)), gradients(std::move(read)) {
    absl::flat_hash_map<std::string, int> uses;
    for (const Gradient& gradient : gradients) ++uses[keys.emplace_back(Unwrapped(gradient.name))];
    double squares = 0, elements = 0;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (uses[keys[i]] > 1) keys[i] = gradients[i].name;
      if (!std::isfinite(gradients[i].norm)) continue;
      squares += gradients[i].norm * gradients[i].norm;
      elements += static_cast<double>(gradients[i].elements);
    }
    typical = std::sqrt(squares / std::max(elements, 1.0));
  }

  bool Negligible(const Gradient& gradient) const {
    return gradient.norm < kNegligible * typical * std::sqrt(gradient.elements);
  }

  fs::path rank;
  std::vector<Gradient> gradients;
  std::vector<std::string> keys;  // By which they are paired.
  double typical = 0;             // The root mean square of all its elements.
};

class Comparison {
 public:
  Comparison(std::vector<uint64_t> steps, const Limits& limits, const Listener& listener)
      : limits_(limits), listener_(listener) {
    result_.steps = std::move(steps);
    result_.summary.resize(result_.steps.size());
  }

  void AddStep(size_t column, const std::array<Side, 2>& sides) {
    column_ = column;
    equal_ = elements_ = 0;
    std::map<size_t, std::array<const Gradient*, 2>> pairs;
    for (const size_t s : {0, 1}) {
      for (size_t i = 0; i < sides[s].keys.size(); ++i) {
        pairs[PlaceOf(sides[s].keys[i], sides[s].gradients[i].name)][s] = &sides[s].gradients[i];
      }
    }
    for (const auto& [place, pair] : pairs) {
      if (pair[0] == nullptr || pair[1] == nullptr) {
        Report(Kind::kMissing, place,
               absl::StrCat("only ", sides[pair[0] == nullptr].rank.string(), " has its gradient"));
      } else if (const absl::Status added = AddPair(place, sides, *pair[0], *pair[1]);
                 !added.ok()) {
        listener_.problem(added.message());
      }
    }
    if (elements_ > 0) result_.summary[column] = equal_ / elements_;
  }

  Similarities Finish() && {
    std::ranges::stable_sort(result_.findings, {}, [](const Finding& finding) {
      return std::tuple(finding.step, finding.kind, finding.similarity);
    });
    return std::move(result_);
  }

 private:
  size_t PlaceOf(const std::string& key, const std::string& name) {
    const auto [found, added] = places_.emplace(key, places_.size());
    if (added) result_.parameters.push_back({name, Series(result_.steps.size())});
    return found->second;
  }

  void Report(Kind kind, size_t place, std::string reason) {
    if (!reported_.emplace(place, kind).second) return;
    result_.findings.push_back({kind, result_.steps[column_], place,
                                result_.parameters[place].series[column_], std::move(reason)});
  }

  absl::Status AddPair(size_t place, const std::array<Side, 2>& sides, const Gradient& a,
                       const Gradient& b) {
    const uint64_t step = result_.steps[column_];
    if (a.shape != b.shape) {
      return absl::InvalidArgumentError(
          absl::StrCat("at step ", step, ", ", a.name, " has the shape [",
                       absl::StrJoin(a.shape, ", "), "] in ", sides[0].rank.string(), " and [",
                       absl::StrJoin(b.shape, ", "), "] in ", sides[1].rank.string()));
    }
    ABSL_ASSIGN_OR_RETURN(const Signs first, ReadSigns(sides[0].rank, step, a));
    ABSL_ASSIGN_OR_RETURN(const Signs second, ReadSigns(sides[1].rank, step, b));
    const auto count = static_cast<double>(a.elements);
    const auto equal = static_cast<double>(EqualSigns(first, second, a.elements));
    const double similarity = equal / std::max(count, 1.0);
    result_.parameters[place].series[column_] = similarity;
    if (a.elements == 0) return absl::OkStatus();
    equal_ += equal;
    elements_ += count;
    ++result_.compared;
    const std::string norms = absl::StrFormat("its norms are %.6g and %.6g", a.norm, b.norm);
    if (!std::isfinite(a.norm) || !std::isfinite(b.norm)) {
      Report(Kind::kNotFinite, place, norms);
    } else if (sides[0].Negligible(a) && sides[1].Negligible(b)) {
      ++result_.negligible;
    } else {
      JudgeDirection(place, similarity);
      if (compare::ByNumbers(a.norm, b.norm, false).Overall() > limits_.norm_tolerance + kSlack) {
        Report(Kind::kMagnitude, place, norms);
      }
    }
    return absl::OkStatus();
  }

  void JudgeDirection(size_t place, double similarity) {
    const auto [last, first] = last_judged_.emplace(place, similarity);
    if (first && similarity < limits_.least_at_first - kSlack) {
      Report(Kind::kDirection, place,
             absl::StrFormat("%.4g%% of its signs agree from the start", 100 * similarity));
    } else if (last->second - similarity > limits_.most_fall + kSlack) {
      Report(Kind::kDirection, place,
             absl::StrFormat("the signs that agree fell from %.4g%% to %.4g%%", 100 * last->second,
                             100 * similarity));
    }
    last->second = similarity;
  }

  const Limits limits_;
  const Listener& listener_;
  Similarities result_;
  absl::flat_hash_map<std::string, size_t> places_;
  absl::flat_hash_map<size_t, double> last_judged_;
  std::set<std::pair<size_t, Kind>> reported_;
  // Of the step in hand.
  size_t column_ = 0;
  double equal_ = 0, elements_ = 0;
};

}  // namespace

absl::StatusOr<Similarities> CompareRanks(const fs::path& first, const fs::path& second,
                                          const Limits& limits, const Listener& listener) {
  const std::map<uint64_t, fs::path> firsts = Summaries(first), seconds = Summaries(second);
  std::vector<uint64_t> steps;
  for (const auto& [step, file] : firsts) {
    if (seconds.contains(step)) steps.push_back(step);
  }
  if (steps.empty()) {
    return absl::NotFoundError(absl::StrCat(first.string(), " and ", second.string(),
                                            " have no step in common; they have ", firsts.size(),
                                            " and ", seconds.size()));
  }
  Comparison comparison(steps, limits, listener);
  for (size_t column = 0; column < steps.size(); ++column) {
    listener.begins_step(steps[column]);
    auto a = ReadSummary(firsts.at(steps[column])), b = ReadSummary(seconds.at(steps[column]));
    absl::Status status = a.status();
    status.Update(b.status());
    if (absl::IsFailedPrecondition(status) && column == 0) return status;
    if (status.ok()) {
      comparison.AddStep(column, {Side(first, *std::move(a)), Side(second, *std::move(b))});
    } else {
      listener.problem(status.message());
    }
  }
  Similarities result = std::move(comparison).Finish();
  result.unpaired_steps = firsts.size() + seconds.size() - 2 * steps.size();
  return result;
}

}  // namespace probe::gradients
