#include "comparator/compare/places.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/text.h"

namespace probe::compare {
namespace {

using Numbers = std::set<uint64_t>;

struct Index {
  explicit Index(const RunSource& source) {
    for (const SourceAttempt& attempt : source.attempts()) {
      for (const uint64_t step : attempt.steps) {
        ranks.insert(attempt.rank);
        steps.insert(step);
        attempts[{attempt.rank, step}] = &attempt;
      }
    }
  }

  const SourceAttempt* Find(uint64_t rank, uint64_t step) const {
    const auto found = attempts.find({rank, step});
    return found == attempts.end() ? nullptr : found->second;
  }

  Numbers ranks;
  Numbers steps;
  std::map<std::pair<uint64_t, uint64_t>, const SourceAttempt*> attempts;
};

// "step 3", "ranks 0, 1, 2".
std::string Listed(std::string_view noun, const Numbers& numbers) {
  constexpr size_t kShown = 8;
  const auto end = std::next(numbers.begin(), static_cast<int>(std::min(kShown, numbers.size())));
  return absl::StrCat(
      noun, numbers.size() == 1 ? " " : "s ", absl::StrJoin(numbers.begin(), end, ", "),
      end == numbers.end() ? "" : absl::StrCat(" and ", numbers.size() - kShown, " more"));
}

std::map<uint64_t, uint64_t> PairNumbers(std::string_view noun, const Numbers& tested,
                                         const Numbers& reference, v1::CompareSummary& summary) {
  std::map<uint64_t, uint64_t> pairs;
  Numbers extra, missing = reference;
  for (const uint64_t number : tested) {
    if (missing.erase(number) > 0) {
      pairs[number] = number;
    } else {
      extra.insert(number);
    }
  }
  if (pairs.empty() && tested.size() == reference.size()) {
    for (auto other = reference.begin(); const uint64_t number : tested) pairs[number] = *other++;
    summary.add_notes(absl::StrCat("the tested ", Listed(noun, tested), " met the reference's ",
                                   Listed(noun, reference)));
    return pairs;
  }
  if (!extra.empty())
    summary.add_notes(absl::StrCat("only the tested run has ", Listed(noun, extra)));
  if (!missing.empty())
    summary.add_notes(absl::StrCat("only the reference has ", Listed(noun, missing)));
  return pairs;
}

// Why calls of that step may be missing; empty if none is.
std::string Lack(const Place::Side& side) {
  const SourceAttempt& attempt = *side.attempt;
  const bool lost = std::ranges::any_of(attempt.gaps, [&](const v1::Gap& gap) {
    return gap.step() == side.step && gap.reason() != v1::Gap::REASON_COMPILED_KERNEL;
  });
  if (lost) return "lost calls";
  if (attempt.sampled) return "sent only some of its calls";
  return !attempt.finished && side.step == attempt.steps.back() ? "has not finished" : "";
}

}  // namespace

absl::StatusOr<std::vector<Place>> PairPlaces(const RunSource& tested, const RunSource& reference,
                                              v1::CompareSummary& summary) {
  const Index own(tested), other(reference);
  if (own.steps.empty() || other.steps.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat((own.steps.empty() ? tested : reference).name(),
                     " has no record of those ranks and steps"));
  }
  const auto ranks = PairNumbers("rank", own.ranks, other.ranks, summary);
  const auto steps = PairNumbers("step", own.steps, other.steps, summary);
  // One run may well be longer than the other, but a rank that is not compared may be the bad one.
  summary.set_incomplete(ranks.size() < std::max(own.ranks.size(), other.ranks.size()));
  std::vector<Place> places;
  std::map<std::string, Numbers> lacking;
  for (const auto& [step, other_step] : steps) {
    for (const auto& [rank, other_rank] : ranks) {
      Place place{{own.Find(rank, step), step}, {other.Find(other_rank, other_step), other_step}};
      if (place.tested.attempt == nullptr && place.reference.attempt == nullptr) continue;
      for (const auto& [side, name] :
           {std::pair(place.tested, "the tested run "), {place.reference, "the reference "}}) {
        const std::string lack = side.attempt == nullptr ? "lacks a step" : Lack(side);
        if (!lack.empty()) lacking[name + lack].insert(rank);
        place.partial |= !lack.empty();
      }
      if (place.tested.attempt != nullptr && place.reference.attempt != nullptr)
        places.push_back(place);
    }
  }
  if (places.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the runs share no step of a rank: ", tested.name(), " has ", Listed("rank", own.ranks),
        " and ", Listed("step", own.steps), ", and ", reference.name(), " has ",
        Listed("rank", other.ranks), " and ", Listed("step", other.steps)));
  }
  for (const auto& [lack, where] : lacking) {
    summary.add_notes(absl::StrCat(lack, " on ", Listed("rank", where),
                                   ", so a call that only one run has there is no finding"));
    summary.set_incomplete(true);
  }
  summary.set_ranks(ranks.size());
  summary.set_steps(steps.size());
  return places;
}

}  // namespace probe::compare
