#include "server/cluster/summary.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/completeness/verdict_gaps.h"
#include "server/cluster/cluster_run.h"
#include "server/shard/summary.h"
#include "server/store/tally.h"
#include "server/watch/due_steps.h"

namespace probe {
namespace {

using Finding = v1::GetSummaryResponse::Finding;

void AddFindings(const std::vector<v1::SummaryAnswer>& answers, v1::GetSummaryResponse& whole) {
  std::map<std::tuple<Severity, std::string, v1::Cause>, Finding> groups;
  std::map<std::string, CheckedOperator> checked;
  for (const v1::SummaryAnswer& answer : answers) {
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
    for (const v1::SummaryAnswer::Checked& part : answer.checked()) {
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
  SortFindings(whole);
}

// Keeps only the entries that `part` has too: one that matches on any server has matched.
void KeepShared(const google::protobuf::RepeatedPtrField<std::string>& part,
                google::protobuf::RepeatedPtrField<std::string>& whole) {
  const std::set<std::string_view> shared(part.begin(), part.end());
  google::protobuf::erase_if(whole,
                             [&](std::string_view entry) { return !shared.contains(entry); });
}

void AddOmissions(const std::vector<v1::SummaryAnswer>& answers, v1::GetSummaryResponse& whole) {
  SkipTally skipped;
  *whole.mutable_unmatched_filters() = answers.front().summary().unmatched_filters();
  auto& lists = *whole.mutable_unmatched_lists() = answers.front().summary().unmatched_lists();
  for (const v1::SummaryAnswer& answer : answers) {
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
  to.set_views(to.views() + from.views());
  to.set_accepted(to.accepted() + from.accepted());
}

absl::StatusOr<v1::GetSummaryResponse> GatherSummary(FanOut& fan_out,
                                                     const v1::GetSummaryRequest& request) {
  // Read before any totals: a step that is due on one server may change the verdicts on another.
  v1::RunInventoryQuestion where;
  where.set_run(request.run());
  *where.mutable_ranks() = request.filter().ranks();
  where.set_most_due(kListedSteps);
  ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, where));
  v1::GetSummaryResponse whole;
  const uint64_t now = fan_out.ticket_clock().Begin(absl::Now(), whole);
  const auto ask = [&](size_t server) {
    v1::SummaryQuestion question;
    question.set_run(run.name());
    *question.mutable_filter() = request.filter();
    run.AddNumbers(server, question);
    question.set_unix_microseconds(now);
    return fan_out.Ask<v1::SummaryAnswer>(server, question);
  };
  ABSL_ASSIGN_OR_RETURN(const auto answers,
                        fan_out.FromEach<v1::SummaryAnswer>(run.holders(), ask));

  std::set<uint64_t> due = run.DueSteps();
  for (size_t i = 0; i < answers.size(); ++i) {
    const size_t server = run.holders()[i];
    const v1::GetSummaryResponse& part = answers[i].summary();
    AddCounts(part.counts(), *whole.mutable_counts());
    whole.mutable_attempts()->MergeFrom(part.attempts());
    fan_out.ticket_clock().Add(part, whole);
    // Remote workers may have been scaled away from a server that has nothing to judge.
    if (part.counts().pending() > 0 && !part.worker_problem().empty()) {
      whole.set_worker_problem(
          absl::StrCat("on ", fan_out.peers().Name(server), ", ", part.worker_problem()));
    }
    due.insert(answers[i].due_steps().begin(), answers[i].due_steps().end());
  }
  whole.set_uncompared_steps(std::min(due.size(), kListedSteps));
  SortByAttempt(*whole.mutable_attempts());
  AddFindings(answers, whole);
  AddOmissions(answers, whole);
  *whole.mutable_completeness() = CompletenessOf(whole, request.filter());
  return whole;
}

}  // namespace probe
