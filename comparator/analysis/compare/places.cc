#include "comparator/analysis/compare/places.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/completeness/completeness.h"
#include "common/record/spans.h"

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

  std::vector<StepPair::Side> RanksWith(uint64_t step) const {
    std::vector<StepPair::Side> sides;
    for (const uint64_t rank : ranks) {
      if (const SourceAttempt* attempt = Find(rank, step)) sides.push_back({attempt, step});
    }
    return sides;
  }

  Numbers ranks;
  Numbers steps;
  std::map<std::pair<uint64_t, uint64_t>, const SourceAttempt*> attempts;
};

std::string Listed(std::string_view noun, const Numbers& numbers) {
  return Spans::Of(numbers).Text(noun);
}

void AddUnpaired(std::string_view missing, std::string_view noun, v1::Completeness& out) {
  AddGap(out, v1::Completeness::KIND_UNPAIRED, missing,
         absl::StrCat("Capture the same ", noun,
                      "s in both runs, or choose those to compare with --", noun, "."));
}

std::map<uint64_t, uint64_t> PairNumbers(std::string_view noun, const Numbers& tested,
                                         const Numbers& reference, v1::Completeness& out) {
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
    out.add_notes(absl::StrCat("The runs share no ", noun, " number, so the tested run's ",
                               Listed(noun, tested), " and the reference's ",
                               Listed(noun, reference), " were paired in order."));
    return pairs;
  }
  if (!extra.empty()) AddUnpaired("only the tested run has " + Listed(noun, extra), noun, out);
  if (!missing.empty()) AddUnpaired("only the reference has " + Listed(noun, missing), noun, out);
  return pairs;
}

// Whether calls of that step may be missing.
bool IsPartial(const StepPair::Side& side) {
  const SourceAttempt& attempt = *side.attempt;
  const bool lost = std::ranges::any_of(attempt.gaps, [&](const v1::Gap& gap) {
    return gap.step() == side.step && gap.reason() != v1::Gap::REASON_COMPILED_KERNEL;
  });
  return lost || attempt.sampled || (!attempt.finished && side.step == attempt.steps.back());
}

}  // namespace

absl::StatusOr<Places> PairPlaces(const RunSource& tested, const RunSource& reference,
                                  v1::CompareSummary& summary) {
  const Index own(tested), other(reference);
  if (own.steps.empty() || other.steps.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat((own.steps.empty() ? tested : reference).name(),
                     " has no record of those ranks and steps"));
  }
  v1::Completeness& out = *summary.mutable_completeness();
  AddGapsOf("the tested run", tested.completeness(), out);
  AddGapsOf("the reference", reference.completeness(), out);
  Places places;
  const auto ranks = PairNumbers("rank", own.ranks, other.ranks, places.unpaired_ranks);
  out.mutable_notes()->MergeFrom(std::exchange(*places.unpaired_ranks.mutable_notes(), {}));
  const auto steps = PairNumbers("step", own.steps, other.steps, out);
  Numbers uneven, partial;
  for (const auto& [step, other_step] : steps) {
    StepPlaces both{.tested = own.RanksWith(step), .reference = other.RanksWith(other_step)};
    for (const auto& [rank, other_rank] : ranks) {
      StepPair place{{own.Find(rank, step), step},
                     {other.Find(other_rank, other_step), other_step}};
      if (place.tested.attempt == nullptr && place.reference.attempt == nullptr) continue;
      if (place.tested.attempt == nullptr || place.reference.attempt == nullptr) {
        uneven.insert(rank);
        continue;
      }
      place.partial = IsPartial(place.tested) || IsPartial(place.reference);
      if (place.partial) partial.insert(rank);
      both.pairs.push_back(place);
    }
    if (!both.pairs.empty()) places.steps.push_back(std::move(both));
  }
  if (places.steps.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the runs share no step of a rank: ", tested.name(), " has ", Listed("rank", own.ranks),
        " and ", Listed("step", own.steps), ", and ", reference.name(), " has ",
        Listed("rank", other.ranks), " and ", Listed("step", other.steps)));
  }
  if (!uneven.empty()) {
    AddUnpaired("one run lacks some of the other's steps on " + Listed("rank", uneven), "step",
                out);
  }
  if (!partial.empty()) {
    out.add_notes(
        absl::StrCat("Some calls of ", Listed("rank", partial),
                     " were not stored, so a call that only one run has there is no finding."));
  }
  summary.set_ranks(ranks.size());
  summary.set_steps(steps.size());
  return places;
}

}  // namespace probe::compare
