#include "server/shard/summary.h"

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "common/completeness/verdict_gaps.h"
#include "common/record/verdict.h"
#include "query/engine/sharded_run.h"
#include "server/shard/due_steps.h"
#include "server/shard/filter.h"
#include "server/shard/handlers.h"
#include "server/shard/unmatched.h"
#include "server/store/tally.h"

namespace probe {
namespace {

using RankAndAttempt = std::pair<uint32_t, uint32_t>;

void Count(const stored::Tally& tally, v1::Counts& counts) {
  const v1::Outcome outcome = tally.first().verdict().outcome();
  CountCalls(outcome, tally.calls(), counts);
  if (outcome == v1::OUTCOME_SKIP) {
    counts.set_skipped_arithmetic(counts.skipped_arithmetic() + tally.arithmetic());
  } else if (outcome != v1::OUTCOME_PENDING) {
    counts.set_judged_arithmetic(counts.judged_arithmetic() + tally.arithmetic());
  }
  if (outcome != v1::OUTCOME_PASS) return;
  counts.set_views(counts.views() + tally.views());
  counts.set_accepted(counts.accepted() + tally.accepted());
}

class Totals {
 public:
  // `attempt` made the calls.
  void Add(const stored::Tally& tally, const v1::Attempt& attempt) {
    const v1::Result& first = tally.first();
    const v1::Verdict& verdict = first.verdict();
    const RankAndAttempt place(first.id().rank(), first.id().attempt());
    Count(tally, all_);
    Count(tally, by_place_[place]);
    if (verdict.outcome() == v1::OUTCOME_SKIP) skipped_.Add(first, attempt, tally.calls());
    if (verdict.outcome() == v1::OUTCOME_SKIP || verdict.outcome() == v1::OUTCOME_PENDING) return;
    CheckedOperator& checked = checked_[first.op()];
    checked.calls += tally.calls();
    checked.ranks.insert(place.first);
    if (!IsFinding(verdict.outcome())) return;
    Group& group = groups_[{SeverityOf(verdict), first.op(), verdict.cause()}];
    Merge(tally, group.tally);
    group.places[place] += tally.calls();
  }

  v1::Counts CountsOf(const RankAndAttempt& place) { return by_place_[place]; }

  void Export(const v1::Filter& filter, v1::ShardSummary& part) {
    v1::GetSummaryResponse& out = *part.mutable_summary();
    *out.mutable_counts() = all_;
    skipped_.CopyTo(out);
    for (const auto& [key, group] : groups_) {
      const v1::Result& first = group.tally.first();
      if (!AdmitsOutcome(filter, first.verdict().outcome())) continue;
      auto& finding = *out.add_findings();
      *finding.mutable_first() = first;
      finding.set_calls(group.tally.calls());
      finding.set_max_score(group.tally.max_score());
      for (const auto& [place, calls] : group.places) {
        auto& entry = *finding.add_places();
        entry.set_rank(place.first);
        entry.set_attempt(place.second);
        entry.set_calls(calls);
      }
    }
    // Of every operator, since other shards may have findings of it.
    for (const auto& [op, calls] : checked_) {
      v1::ShardSummary::Checked& checked = *part.add_checked();
      checked.set_op(op);
      checked.set_calls(calls.calls);
      checked.mutable_ranks()->Assign(calls.ranks.begin(), calls.ranks.end());
    }
  }

 private:
  struct CheckedOperator {
    uint64_t calls = 0;
    std::set<uint32_t> ranks;
  };
  struct Group {
    stored::Tally tally;
    std::map<RankAndAttempt, uint64_t> places;
  };

  v1::Counts all_;
  std::map<RankAndAttempt, v1::Counts> by_place_;
  SkipTally skipped_;
  std::map<std::string, CheckedOperator> checked_;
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

v1::Attempt DescribeAttempt(const stored::Attempt& record, uint32_t run, const Presence& presence) {
  v1::Attempt attempt = record.attempt();
  attempt.set_last_step(record.last_step());
  attempt.set_connected(!attempt.finished() &&
                        presence.Has({run, attempt.rank(), attempt.attempt()}));
  return attempt;
}

absl::StatusOr<v1::ShardSummary> Summarise(
    const StoreReader& reader, const Presence& presence, uint32_t run, const v1::Filter& filter,
    const google::protobuf::RepeatedPtrField<v1::AttemptNumbers>& numbers) {
  std::map<uint32_t, const v1::AttemptNumbers*> by_rank;
  for (const v1::AttemptNumbers& each : numbers) by_rank[each.rank()] = &each;
  const auto shown = [&](uint32_t rank, uint32_t attempt) {
    const auto found = by_rank.find(rank);
    return found == by_rank.end() ? attempt : ShownAs(*found->second, attempt);
  };
  // Read first: an attempt that has finished by now has all its calls in the totals.
  ABSL_ASSIGN_OR_RETURN(const auto attempts, reader.Attempts(run));
  // Read before the totals and after them, so that a verdict kept for damage never shows alone.
  ABSL_ASSIGN_OR_RETURN(const stored::Damage damage, DamageOf(reader.database(), run));
  v1::Filter any_outcome = filter;
  any_outcome.clear_outcomes();
  const bool from_tallies = FitsTallies(filter);
  std::map<RankAndAttempt, const v1::Attempt*> by_place;
  for (const stored::Attempt& record : attempts) {
    by_place[{record.attempt().rank(), record.attempt().attempt()}] = &record.attempt();
  }
  Totals totals;
  FilterMatches matches(filter);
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
        v1::CallId& id = *tally.mutable_first()->mutable_id();
        const auto maker = by_place.find({id.rank(), id.attempt()});
        id.set_attempt(shown(id.rank(), id.attempt()));
        matches.See(tally.first());
        if (Matches(any_outcome, tally.first())) {
          totals.Add(tally,
                     maker == by_place.end() ? v1::Attempt::default_instance() : *maker->second);
        }
        return true;
      }));

  v1::ShardSummary part;
  totals.Export(filter, part);
  v1::GetSummaryResponse& summary = *part.mutable_summary();
  for (const stored::Attempt& record : attempts) {
    const AttemptKey key{run, record.attempt().rank(), record.attempt().attempt()};
    const uint32_t number = shown(key.rank, key.attempt);
    if (!AdmitsAttempt(filter, key.rank, number)) continue;
    v1::Attempt& attempt = *summary.add_attempts() = DescribeAttempt(record, run, presence);
    attempt.set_attempt(number);
    v1::Counts& counts = *attempt.mutable_counts() = totals.CountsOf({key.rank, number});
    attempt.clear_gaps();
    for (const v1::Gap& gap : GapsInSteps(record.attempt(), filter)) {
      *attempt.add_gaps() = gap;
      // A compiled kernel was never within reach.
      if (gap.reason() == v1::Gap::REASON_COMPILED_KERNEL) continue;
      counts.set_lost(counts.lost() + gap.calls());
    }
    summary.mutable_counts()->set_lost(summary.counts().lost() + counts.lost());
  }
  for (std::string& entry : matches.Unmatched(summary.attempts())) {
    summary.add_unmatched_filters(std::move(entry));
  }
  ABSL_ASSIGN_OR_RETURN(const stored::Damage damage_after, DamageOf(reader.database(), run));
  summary.set_replicas_compared(
      reader.database().Get(keys::Prefix(keys::Table::kReplicasCompared, run)).ok());
  summary.set_damaged_chunks(std::max(damage.chunks(), damage_after.chunks()));
  return part;
}

absl::StatusOr<v1::ShardSummary> shard::GetSummary(Context& context,
                                                   const v1::ShardSummaryRequest& request) {
  const uint32_t run = context.run.id();
  ABSL_ASSIGN_OR_RETURN(v1::ShardSummary part, Summarise(context.reader, context.presence, run,
                                                         request.filter(), request.numbers()));
  v1::GetSummaryResponse& summary = *part.mutable_summary();
  ABSL_ASSIGN_OR_RETURN(const auto due, DueSteps(context.database, v1::STEP_CHECK_RANKS, run));
  for (const v1::DueStep& step : due) part.add_due_steps(step.step());
  ABSL_ASSIGN_OR_RETURN(const QueueTickets queue, context.reader.QueueEnds());
  context.tickets.Answer(request.unix_microseconds(), queue, summary);
  summary.set_worker_problem(context.parts.worker_problem());
  // A job that goes on may yet make calls that the server's lists name.
  if (std::ranges::none_of(summary.attempts(), &v1::Attempt::connected) &&
      summary.counts().pending() == 0) {
    ABSL_ASSIGN_OR_RETURN(*summary.mutable_unmatched_lists(),
                          UnmatchedLists(context.reader, run, context.parts.scheduler.settings()));
  }
  return part;
}

}  // namespace probe
