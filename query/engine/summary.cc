#include "query/engine/summary.h"

#include "absl/time/clock.h"
#include "common/completeness/verdict_gaps.h"
#include "query/engine/handlers.h"
#include "query/engine/sharded_run.h"
#include "query/order.h"

namespace probe {
namespace {

using Finding = v1::GetSummaryResponse::Finding;

// The calls of one operator that passed, warned or failed.
struct Checked {
  uint64_t calls = 0;
  std::set<uint32_t> ranks;
};

bool IsWorseOrEarlier(const Finding& a, const Finding& b) {
  const Severity own = SeverityOf(a.first().verdict()), other = SeverityOf(b.first().verdict());
  return own != other ? own < other : Earlier(a.first(), b.first());
}

void AddFindings(const std::vector<v1::ShardSummary>& answers, v1::GetSummaryResponse& whole) {
  std::map<std::tuple<Severity, std::string, v1::Cause>, Finding> groups;
  std::map<std::string, Checked> checked;
  for (const v1::ShardSummary& answer : answers) {
    for (const Finding& part : answer.summary().findings()) {
      const v1::Verdict& verdict = part.first().verdict();
      Finding& group = groups[{SeverityOf(verdict), part.first().op(), verdict.cause()}];
      if (!group.has_first() || Earlier(part.first(), group.first())) {
        *group.mutable_first() = part.first();
      }
      group.set_calls(group.calls() + part.calls());
      group.set_max_score(std::max(group.max_score(), part.max_score()));
      group.mutable_places()->MergeFrom(part.places());
    }
    for (const v1::ShardSummary::Checked& part : answer.checked()) {
      checked[part.op()].calls += part.calls();
      checked[part.op()].ranks.insert(part.ranks().begin(), part.ranks().end());
    }
  }
  for (auto& [key, group] : groups) {
    group.set_checked_calls(checked[group.first().op()].calls);
    group.set_checked_ranks(checked[group.first().op()].ranks.size());
    SortByAttempt(*group.mutable_places());
    *whole.add_findings() = std::move(group);
  }
  std::ranges::sort(*whole.mutable_findings(), IsWorseOrEarlier);
}

absl::Status AddLastPasses(const FanOut& fan_out, const ShardedRun& run,
                           v1::GetSummaryResponse& whole) {
  auto request = run.Addressed(v1::FindLastPassesRequest());
  for (const Finding& finding : whole.findings()) {
    const v1::Result& first = finding.first();
    if (first.verdict().outcome() != v1::OUTCOME_FAIL) continue;
    uint64_t& before =
        request.mutable_before()->try_emplace(first.op(), first.step()).first->second;
    before = std::min(before, first.step());
  }
  if (request.before().empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const auto answers,
                        fan_out.AskEach<v1::FindLastPassesResponse>(run.holders(), request));
  for (Finding& finding : *whole.mutable_findings()) {
    if (finding.first().verdict().outcome() != v1::OUTCOME_FAIL) continue;
    for (const v1::FindLastPassesResponse& answer : answers) {
      if (const auto step = answer.steps().find(finding.first().op()); step != answer.steps().end())
        finding.set_last_passed_step(std::max(finding.last_passed_step(), step->second));
    }
  }
  return absl::OkStatus();
}

// Whether the summary may lack the first failure of an operator that it has.
bool SplitsOperators(v1::Filter filter) {
  filter.clear_outcomes();
  filter.clear_ops();
  return filter.ByteSizeLong() > 0;
}

// Keeps only the entries that `part` has too: one that matches on any shard has matched.
void KeepShared(const google::protobuf::RepeatedPtrField<std::string>& part,
                google::protobuf::RepeatedPtrField<std::string>& whole) {
  const std::set<std::string_view> shared(part.begin(), part.end());
  google::protobuf::erase_if(whole,
                             [&](std::string_view entry) { return !shared.contains(entry); });
}

void AddOmissions(const std::vector<v1::ShardSummary>& answers, v1::GetSummaryResponse& whole) {
  SkipTally skipped;
  *whole.mutable_unmatched_filters() = answers.front().summary().unmatched_filters();
  auto& lists = *whole.mutable_unmatched_lists() = answers.front().summary().unmatched_lists();
  for (const v1::ShardSummary& answer : answers) {
    const v1::GetSummaryResponse& part = answer.summary();
    for (const auto& group : part.skipped()) skipped.Add(group);
    KeepShared(part.unmatched_filters(), *whole.mutable_unmatched_filters());
    KeepShared(part.unmatched_lists().white_list(), *lists.mutable_white_list());
    KeepShared(part.unmatched_lists().black_list(), *lists.mutable_black_list());
    whole.set_damaged_chunks(whole.damaged_chunks() + part.damaged_chunks());
    whole.set_replicas_compared(whole.replicas_compared() || part.replicas_compared());
  }
  skipped.CopyTo(whole);
}

}  // namespace

void AddCounts(const v1::Counts& from, v1::Counts& to) {
  to.set_failed(to.failed() + from.failed());
  to.set_warned(to.warned() + from.warned());
  to.set_passed(to.passed() + from.passed());
  to.set_skipped(to.skipped() + from.skipped());
  to.set_pending(to.pending() + from.pending());
  to.set_lost(to.lost() + from.lost());
  to.set_judged_arithmetic(to.judged_arithmetic() + from.judged_arithmetic());
  to.set_skipped_arithmetic(to.skipped_arithmetic() + from.skipped_arithmetic());
  to.set_views(to.views() + from.views());
  to.set_accepted(to.accepted() + from.accepted());
}

absl::StatusOr<v1::GetSummaryResponse> GetSummary(const FanOut& fan_out,
                                                  const v1::GetSummaryRequest& request) {
  const Shards& shards = fan_out.shards();
  v1::GetInventoryRequest where;
  where.set_run(request.run());
  if (request.compare_ranks()) {
    ABSL_ASSIGN_OR_RETURN(*where.mutable_run(),
                          CompareNow(fan_out, request.run(), v1::STEP_CHECK_RANKS));
  }
  where.set_with_attempts(shards.size() > 1);
  *where.mutable_ranks() = request.filter().ranks();
  // Read before any totals: the verdicts of a step that is no longer due are then in them.
  where.set_check(v1::STEP_CHECK_RANKS);
  where.set_most_due(kListedSteps);
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::Find(fan_out, where));

  v1::GetSummaryResponse whole;
  const uint64_t now = shards.ticket_clock().Begin(absl::Now(), whole);
  const auto ask = [&](size_t shard) {
    v1::ShardSummaryRequest own;
    own.set_run(run.name());
    *own.mutable_filter() = request.filter();
    *own.mutable_numbers() = run.NumbersOf(shard);
    own.set_unix_microseconds(now);
    return fan_out.Ask<v1::ShardSummary>(shard, own);
  };
  ABSL_ASSIGN_OR_RETURN(auto answers, fan_out.FromEach<v1::ShardSummary>(run.holders(), ask));
  std::set<uint64_t> due = run.DueSteps();
  for (size_t i = 0; i < answers.size(); ++i) {
    v1::GetSummaryResponse& part = *answers[i].mutable_summary();
    AddCounts(part.counts(), *whole.mutable_counts());
    for (v1::Attempt& attempt : *part.mutable_attempts())
      *whole.add_attempts() = std::move(attempt);
    shards.ticket_clock().Add(part, whole);
    // Remote workers may have been scaled away from a server of a group that has nothing to judge.
    if (!part.worker_problem().empty() && (shards.size() == 1 || part.counts().pending() > 0)) {
      whole.set_worker_problem(shards.Where(run.holders()[i], ", ") + part.worker_problem());
    }
    due.insert(answers[i].due_steps().begin(), answers[i].due_steps().end());
  }
  whole.set_uncompared_steps(std::min(due.size(), kListedSteps));
  SortByAttempt(*whole.mutable_attempts());
  AddFindings(answers, whole);
  if (request.find_last_passes() && !SplitsOperators(request.filter()))
    ABSL_RETURN_IF_ERROR(AddLastPasses(fan_out, run, whole));
  AddOmissions(answers, whole);
  *whole.mutable_completeness() = CompletenessOf(whole, request.filter());
  return whole;
}

void engine::AddSummary(Table& table) { table.Add(GetSummary); }

}  // namespace probe
