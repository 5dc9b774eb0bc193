#include "server/peers/spread_summary.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/peers/spread_run.h"
#include "server/query/listing.h"
#include "server/query/summary.h"
#include "server/ranks/due_steps.h"
#include "server/store/tally.h"

namespace probe {
namespace {

using Finding = v1::GetSummaryResponse::Finding;

void AddFindings(const std::vector<v1::SummaryAnswer>& answers, v1::GetSummaryResponse& whole) {
  std::map<std::tuple<Severity, std::string, v1::Cause>, Finding> groups;
  std::map<std::string, CheckedCalls> checked;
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

void AddSkipped(const std::vector<v1::SummaryAnswer>& answers, v1::GetSummaryResponse& whole) {
  std::map<v1::Skip, uint64_t> skipped;
  for (const v1::SummaryAnswer& answer : answers) {
    for (const auto& part : answer.summary().skipped()) skipped[part.skip()] += part.calls();
  }
  for (const auto& [skip, calls] : skipped) {
    auto& entry = *whole.add_skipped();
    entry.set_skip(skip);
    entry.set_calls(calls);
  }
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

absl::StatusOr<v1::ListRunsResponse> GatherRuns(Inquiry& inquiry,
                                                const v1::ListRunsRequest& request) {
  v1::RunsQuestion question;
  *question.mutable_request() = request;
  ABSL_ASSIGN_OR_RETURN(const auto answers,
                        inquiry.AskEach<v1::RunsAnswer>(inquiry.everyone(), question));
  std::map<std::string, std::pair<v1::Run, std::set<uint32_t>>> runs;
  for (const v1::RunsAnswer& answer : answers) {
    for (int i = 0; i < std::min(answer.page().runs_size(), answer.ranks_size()); ++i) {
      const v1::Run& part = answer.page().runs(i);
      auto& [run, ranks] = runs[part.name()];
      if (run.name().empty() || part.created_unix_seconds() < run.created_unix_seconds()) {
        run.set_created_unix_seconds(part.created_unix_seconds());
      }
      run.set_name(part.name());
      run.set_size_bytes(run.size_bytes() + part.size_bytes());
      AddCounts(part.counts(), *run.mutable_counts());
      ranks.insert(answer.ranks(i).ranks().begin(), answer.ranks(i).ranks().end());
      run.set_ranks(ranks.size());
    }
    // A server's token is the name that follows its full page, so it is never within this one.
    if (!answer.page().next_page_token().empty()) runs[answer.page().next_page_token()];
  }
  v1::ListRunsResponse page;
  for (auto& [name, run] : runs) {
    if (std::cmp_equal(page.runs_size(), PageSize(request.page_size()))) {
      page.set_next_page_token(name);
      break;
    }
    *page.add_runs() = std::move(run.first);
  }
  return page;
}

absl::StatusOr<v1::GetSummaryResponse> GatherSummary(Inquiry& inquiry,
                                                     const v1::GetSummaryRequest& request) {
  // Read before any totals: a step that is due on one server may change the verdicts on another.
  v1::HoldingQuestion where;
  where.set_run(request.run());
  *where.mutable_ranks() = request.filter().ranks();
  where.set_most_due(kListedSteps);
  ABSL_ASSIGN_OR_RETURN(const SpreadRun run, SpreadRun::Find(inquiry, where));
  v1::GetSummaryResponse whole;
  const uint64_t now = inquiry.ticket_clock().Begin(absl::Now(), whole);
  const auto ask = [&](size_t server) {
    v1::SummaryQuestion question;
    question.set_run(request.run());
    *question.mutable_filter() = request.filter();
    run.AddNumbers(server, question);
    question.set_unix_microseconds(now);
    return inquiry.Ask<v1::SummaryAnswer>(server, question);
  };
  ABSL_ASSIGN_OR_RETURN(const auto answers,
                        inquiry.FromEach<v1::SummaryAnswer>(run.holders(), ask));

  std::set<uint64_t> due = run.DueSteps();
  for (size_t i = 0; i < answers.size(); ++i) {
    const size_t server = run.holders()[i];
    const v1::GetSummaryResponse& part = answers[i].summary();
    AddCounts(part.counts(), *whole.mutable_counts());
    whole.mutable_attempts()->MergeFrom(part.attempts());
    inquiry.ticket_clock().Add(now, part, whole);
    // Remote workers may have been scaled away from a server that has nothing to judge.
    if (part.counts().pending() > 0 && !part.worker_problem().empty()) {
      whole.set_worker_problem(
          absl::StrCat("on ", inquiry.peers().Name(server), ", ", part.worker_problem()));
    }
    due.insert(answers[i].due_steps().begin(), answers[i].due_steps().end());
  }
  whole.set_uncompared_steps(std::min(due.size(), kListedSteps));
  SortByAttempt(*whole.mutable_attempts());
  AddFindings(answers, whole);
  AddSkipped(answers, whole);
  return whole;
}

}  // namespace probe
