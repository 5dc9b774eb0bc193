#include "cli/runs/monitor_client.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "cli/runs/job_facts.h"
#include "cli/runs/outage.h"
#include "cli/runs/subject.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/output.h"
#include "cli/terminal/streams.h"
#include "common/completeness/reading_gaps.h"

namespace probe {
namespace {

constexpr absl::Duration kReadingsLimit = absl::Minutes(10);
constexpr absl::Duration kPoll = absl::Milliseconds(200);
// Longer than it takes a cut-off rank to come back.
constexpr absl::Duration kPatience = absl::Seconds(15);

absl::Status NoReadings(const std::string& run, std::string_view how) {
  return absl::NotFoundError(
      absl::StrCat("the run \"", run, "\" ", how,
                   R"( no readings; a TrainerMon sends them if its config has a "host")"));
}

}  // namespace

absl::StatusOr<v1::GetMonitoringResponse> MonitorClient::Progress(const std::string& run,
                                                                  bool compare_peers) const {
  v1::GetMonitoringRequest request;
  request.set_run(run);
  request.set_compare_peers(compare_peers);
  return server_.Ask<v1::GetMonitoringResponse>(request, {.limit = kReadingsLimit});
}

absl::StatusOr<std::vector<v1::Series>> MonitorClient::Series(
    const std::string& run, const v1::MonitorFilter& filter) const {
  v1::ListSeriesRequest request;
  request.set_run(run);
  *request.mutable_filter() = filter;
  std::vector<v1::Series> all;
  const auto add = [&](v1::ListSeriesResponse& page) {
    return std::ranges::move(*page.mutable_series(), std::back_inserter(all)), true;
  };
  ABSL_RETURN_IF_ERROR(
      server_.Visit<v1::ListSeriesResponse>(request, add, {.limit = kReadingsLimit}));
  return all;
}

absl::Status MonitorClient::ForEachCurve(v1::ReadCurvesRequest& request,
                                         absl::FunctionRef<void(const v1::Curve&)> visit) const {
  return server_.Visit<v1::ReadCurvesResponse>(
      v1::ReadCurvesRequest(request), [&](const v1::ReadCurvesResponse& page) {
        if (!page.attempts().empty()) *request.mutable_after() = page.attempts();
        return std::ranges::for_each(page.curves(), visit), true;
      });
}

absl::StatusOr<bool> MonitorClient::HasReadings(const v1::ReadCurvesRequest& request) const {
  bool any = false;
  const auto look = [&](const v1::ReadCurvesResponse& page) {
    any = !page.curves().empty();
    return !any;
  };
  ABSL_RETURN_IF_ERROR(
      server_.Visit<v1::ReadCurvesResponse>(request, look, {.limit = kReadingsLimit}));
  return any;
}

absl::Status MonitorClient::ForEachAlert(
    v1::ListAlertsRequest& request, absl::FunctionRef<bool(const v1::RaisedAlert&)> visit) const {
  if (request.page_size() == 0) request.set_page_size(1000);
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const auto page,
                          server_.Ask<v1::ListAlertsResponse>(request, {.limit = kReadingsLimit}));
    request.set_page_token(page.next_page_token());
    if (!std::ranges::all_of(page.alerts(), visit) || page.last_page()) return absl::OkStatus();
  }
}

// A run whose debugger has connected may have its first readings much later.
absl::Status MonitorClient::AwaitReadings(const std::string& run) const {
  absl::Time last_heard = absl::Now();
  std::string seen;
  for (bool announced = false;; absl::SleepFor(kPoll)) {
    // Asked first, so that readings which come with the goodbye are not missed.
    const absl::StatusOr<v1::GetSummaryResponse> summary = server_.Summary(run, {});
    const absl::StatusOr<v1::GetMonitoringResponse> progress = Progress(run);
    if (!absl::IsNotFound(progress.status())) ABSL_RETURN_IF_ERROR(progress.status());
    if (progress.ok() && !progress->attempts().empty()) return absl::OkStatus();
    if (absl::IsNotFound(summary.status())) {
      ABSL_RETURN_IF_ERROR(RefuseToAwaitDump(run));
      last_heard = absl::Now();
    } else {
      ABSL_RETURN_IF_ERROR(summary.status());
      std::string now;
      for (const v1::Attempt& attempt : summary->attempts()) now += attempt.SerializeAsString();
      if (std::exchange(seen, now) != now ||
          std::ranges::any_of(summary->attempts(), &v1::Attempt::connected)) {
        last_heard = absl::Now();
      }
      if (HasEnded(*summary) || absl::Now() - last_heard > kPatience)
        return NoReadings(run, "has ended, and has");
    }
    if (!std::exchange(announced, true)) Note("waiting for readings of the run \"", run, "\"");
  }
}

absl::Status MonitorClient::Follow(const std::string& run,
                                   absl::FunctionRef<absl::StatusOr<bool>()> look) const {
  ABSL_RETURN_IF_ERROR(AwaitReadings(run));
  absl::Time last_heard = absl::Now();
  Outage outage(server_);
  for (std::string seen;; absl::SleepFor(kPoll)) {
    const absl::StatusOr<v1::GetMonitoringResponse> progress = Progress(run);
    if (outage.Lasts(progress.status())) {
      last_heard = absl::Now();
      continue;
    }
    ABSL_RETURN_IF_ERROR(progress.status());
    const MonitorTotals totals(*progress);
    if (totals.connected) last_heard = absl::Now();
    if (const std::string now = progress->SerializeAsString(); std::exchange(seen, now) != now) {
      ABSL_ASSIGN_OR_RETURN(const bool more, look());
      ABSL_RETURN_IF_ERROR(FlushOutput());
      if (!more) return absl::OkStatus();
      last_heard = absl::Now();
    }
    const bool ended = totals.ranks >= totals.expected_ranks &&
                       std::ranges::all_of(progress->attempts(), &v1::MonitoredAttempt::finished);
    if ((ended || absl::Now() - last_heard > kPatience) && progress->uncompared_steps() == 0) {
      return absl::OkStatus();
    }
  }
}

MonitorTotals::MonitorTotals(const v1::GetMonitoringResponse& progress) {
  std::set<uint32_t> seen;
  for (const v1::MonitoredAttempt& attempt : progress.attempts()) {
    readings += attempt.readings();
    alerts += attempt.alerts();
    if (attempt.steps() > 0) first_step = std::min(first_step, attempt.first_step());
    last_step = std::max(last_step, attempt.last_step());
    expected_ranks = std::max(expected_ranks, attempt.monitored_ranks());
    connected = connected || attempt.connected();
    some_non_finite = some_non_finite || attempt.non_finite_records() > 0;
    seen.insert(attempt.rank());
  }
  ranks = seen.size();
}

std::string MonitorTotals::Text() const {
  return absl::StrCat(Counted(readings, "reading"),
                      first_step < last_step
                          ? absl::StrCat(" of steps ", first_step, " to ", last_step)
                      : first_step == last_step ? absl::StrCat(" of step ", last_step)
                                                : "",
                      ", from ", ranks < expected_ranks ? absl::StrCat("only ", ranks, " of ") : "",
                      Counted(std::max(ranks, expected_ranks), "rank"));
}

absl::StatusOr<MonitorTotals> MonitorTotalsOf(const Connection& server, const std::string& run) {
  const absl::StatusOr<v1::GetMonitoringResponse> progress = MonitorClient(server).Progress(run);
  if (!absl::IsNotFound(progress.status())) ABSL_RETURN_IF_ERROR(progress.status());
  return MonitorTotals(progress.value_or(v1::GetMonitoringResponse()));
}

absl::Status ExpectReadings(const std::string& run, const MonitorTotals& totals) {
  return totals.readings > 0 ? absl::OkStatus() : NoReadings(run, "has");
}

absl::StatusOr<v1::Completeness> CompletenessOfReadings(const Connection& server,
                                                        const std::string& run,
                                                        const v1::MonitorFilter& filter,
                                                        const v1::GetMonitoringResponse& progress) {
  v1::Filter chosen;
  *chosen.mutable_ranks() = filter.ranks();
  *chosen.mutable_attempts() = filter.attempts();
  ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary, server.Summary(run, chosen));
  ABSL_ASSIGN_OR_RETURN(v1::Completeness completeness, JobFacts(server, run));
  AddGapsOf("", ReadingGaps(summary.attempts(), progress, filter), completeness);
  // If no name matches at all, the command ends with an error that says so.
  std::vector<std::string> unmatched;
  for (const std::string& name : filter.names()) {
    v1::MonitorFilter one;
    one.add_names(name);
    ABSL_ASSIGN_OR_RETURN(const auto series, MonitorClient(server).Series(run, one));
    if (series.empty()) unmatched.push_back("--name " + name);
  }
  if (std::ssize(unmatched) < filter.names_size()) AddUnmatchedFilters(unmatched, completeness);
  return completeness;
}

}  // namespace probe
