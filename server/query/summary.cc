#include "server/query/summary.h"

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "common/verdict.h"
#include "server/query/filter.h"
#include "server/store/tally.h"

namespace probe {
namespace {

using Place = std::pair<uint32_t, uint32_t>;  // Rank and attempt.

void Count(const stored::Tally& tally, v1::Counts& counts) {
  const v1::Outcome outcome = tally.first().verdict().outcome();
  CountCalls(outcome, tally.calls(), counts);
  if (outcome != v1::OUTCOME_PASS) return;
  counts.set_views(counts.views() + tally.views());
  counts.set_accepted(counts.accepted() + tally.accepted());
}

class Totals {
 public:
  void Add(const stored::Tally& tally) {
    const v1::Result& first = tally.first();
    const v1::Verdict& verdict = first.verdict();
    const Place place(first.id().rank(), first.id().attempt());
    Count(tally, all_);
    Count(tally, by_place_[place]);
    if (verdict.outcome() == v1::OUTCOME_SKIP) skipped_[verdict.skip()] += tally.calls();
    if (verdict.outcome() == v1::OUTCOME_SKIP || verdict.outcome() == v1::OUTCOME_PENDING) return;
    CheckedCalls& checked = checked_[first.op()];
    checked.calls += tally.calls();
    checked.ranks.insert(place.first);
    if (!IsFinding(verdict.outcome())) return;
    Group& group = groups_[{SeverityOf(verdict), first.op(), verdict.cause()}];
    Merge(tally, group.tally);
    group.places[place] += tally.calls();
  }

  v1::Counts CountsOf(const Place& place) { return by_place_[place]; }

  void Export(const v1::Filter& filter, v1::GetSummaryResponse& out) {
    *out.mutable_counts() = all_;
    for (const auto& [skip, calls] : skipped_) {
      auto& entry = *out.add_skipped();
      entry.set_skip(skip);
      entry.set_calls(calls);
    }
    for (const auto& [key, group] : groups_) {
      const v1::Result& first = group.tally.first();
      if (!AdmitsOutcome(filter, first.verdict().outcome())) continue;
      auto& finding = *out.add_findings();
      *finding.mutable_first() = first;
      finding.set_calls(group.tally.calls());
      finding.set_max_score(group.tally.max_score());
      finding.set_checked_calls(checked_[first.op()].calls);
      finding.set_checked_ranks(checked_[first.op()].ranks.size());
      for (const auto& [place, calls] : group.places) {
        auto& entry = *finding.add_places();
        entry.set_rank(place.first);
        entry.set_attempt(place.second);
        entry.set_calls(calls);
      }
    }
    SortFindings(out);
  }

  const std::map<std::string, CheckedCalls>& checked() const { return checked_; }

 private:
  struct Group {
    stored::Tally tally;
    std::map<Place, uint64_t> places;
  };

  v1::Counts all_;
  std::map<Place, v1::Counts> by_place_;
  std::map<v1::Skip, uint64_t> skipped_;
  std::map<std::string, CheckedCalls> checked_;
  std::map<std::tuple<Severity, std::string, v1::Cause>, Group> groups_;
};

}  // namespace

void CountCalls(v1::Outcome outcome, uint64_t calls, v1::Counts& counts) {
  switch (outcome) {
    case v1::OUTCOME_FAIL:
      return counts.set_failed(counts.failed() + calls);
    case v1::OUTCOME_WARN:
      return counts.set_warned(counts.warned() + calls);
    case v1::OUTCOME_PENDING:
      return counts.set_pending(counts.pending() + calls);
    case v1::OUTCOME_PASS:
      return counts.set_passed(counts.passed() + calls);
    default:
      return counts.set_skipped(counts.skipped() + calls);
  }
}

void SortFindings(v1::GetSummaryResponse& summary) {
  std::sort(summary.mutable_findings()->begin(), summary.mutable_findings()->end(),
            [](const auto& a, const auto& b) {
              return keys::Result(0, a.first()) < keys::Result(0, b.first());
            });
}

absl::StatusOr<v1::GetSummaryResponse> Summarise(const StoreReader& reader,
                                                 const Presence& presence, uint32_t run,
                                                 const v1::Filter& filter, SummaryPart* part) {
  // Read first: an attempt that has finished by now has all its calls in the totals.
  ABSL_ASSIGN_OR_RETURN(const auto attempts, reader.Attempts(run));
  v1::Filter any_outcome = filter;
  any_outcome.clear_outcomes();
  const bool from_tallies = FitsTallies(filter);
  Totals totals;
  ABSL_RETURN_IF_ERROR(reader.database().Scan(
      keys::Prefix(from_tallies ? keys::Table::kTally : keys::Table::kResult, run), "",
      [&](auto, std::string_view value) -> absl::StatusOr<bool> {
        stored::Tally tally;
        if (from_tallies) {
          ABSL_ASSIGN_OR_RETURN(tally, ParseStored<stored::Tally>(value));
        } else {
          ABSL_ASSIGN_OR_RETURN(const auto result, ParseStored<v1::Result>(value));
          tally = TallyOf(result);
        }
        if (part != nullptr) {
          v1::CallId& id = *tally.mutable_first()->mutable_id();
          id.set_attempt(part->number(id.rank(), id.attempt()));
        }
        if (Matches(any_outcome, tally.first())) totals.Add(tally);
        return true;
      }));

  v1::GetSummaryResponse summary;
  totals.Export(filter, summary);
  if (part != nullptr) part->checked = totals.checked();
  for (const stored::Attempt& record : attempts) {
    const AttemptKey key{run, record.attempt().rank(), record.attempt().attempt()};
    const uint32_t number = part == nullptr ? key.attempt : part->number(key.rank, key.attempt);
    if (!AdmitsAttempt(filter, key.rank, number)) continue;
    v1::Attempt& attempt = *summary.add_attempts() = record.attempt();
    attempt.set_attempt(number);
    attempt.set_connected(presence.Has(key) && !attempt.finished());
    v1::Counts& counts = *attempt.mutable_counts() = totals.CountsOf({key.rank, number});
    attempt.clear_gaps();
    for (const v1::Gap& gap : record.attempt().gaps()) {
      if (!AdmitsStep(filter, gap.step())) continue;
      *attempt.add_gaps() = gap;
      // A compiled kernel was never within reach.
      if (gap.reason() == v1::Gap::REASON_COMPILED_KERNEL) continue;
      counts.set_lost(counts.lost() + gap.calls());
    }
    summary.mutable_counts()->set_lost(summary.counts().lost() + counts.lost());
  }
  return summary;
}

}  // namespace probe
