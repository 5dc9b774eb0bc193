// Merges what the shards have of the monitor's readings: progress, series, curves and histograms.
#include <list>

#include "query/engine/feed.h"
#include "query/engine/handlers.h"
#include "query/engine/sharded_run.h"
#include "query/order.h"

namespace probe::engine {
namespace {

constexpr size_t kCurvesPageBytes = 1 << 20;

absl::StatusOr<v1::GetMonitoringResponse> GetMonitoring(const FanOut& fan_out,
                                                        const v1::GetMonitoringRequest& request) {
  v1::GetInventoryRequest due;
  due.set_run(request.run());
  if (request.compare_peers()) {
    ABSL_ASSIGN_OR_RETURN(*due.mutable_run(),
                          CompareNow(fan_out, request.run(), v1::STEP_CHECK_OUTLIERS));
  }
  due.set_check(v1::STEP_CHECK_OUTLIERS);
  due.set_most_due(kListedSteps);
  // Counted on both sides: the alerts of a step that is no longer due are then in the totals.
  ABSL_ASSIGN_OR_RETURN(const ShardedRun before, ShardedRun::Find(fan_out, due));
  v1::GetInventoryRequest totals = before.Addressed(due);
  totals.clear_most_due();
  totals.set_with_attempts(true);
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::Find(fan_out, totals));
  ABSL_ASSIGN_OR_RETURN(const ShardedRun after, ShardedRun::Find(fan_out, before.Addressed(due)));

  v1::GetMonitoringResponse response;
  response.set_uncompared_steps(
      std::min(std::max(before.DueSteps().size(), after.DueSteps().size()), kListedSteps));
  for (const ShardedRun::Attempt& each : run.attempts()) {
    if (!each.held.has_monitored()) continue;
    v1::MonitoredAttempt& attempt = *response.add_attempts() = each.held.monitored();
    attempt.set_rank(each.held.rank());
    attempt.set_attempt(each.shown);
    attempt.set_connected(each.held.connected());
    attempt.set_finished(each.held.finished());
  }
  return response;
}

// Where the shards describe a series differently, the first counts.
absl::Status ListSeries(const FanOut& fan_out, const v1::ListSeriesRequest& request,
                        Reply<v1::ListSeriesResponse> reply) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindHolders(fan_out, request.run()));
  const v1::ListSeriesRequest own = run.Addressed(request);
  if (run.whole()) return fan_out.Stream(run.holders()[0], own, reply);
  std::set<uint64_t> seen;
  std::vector<v1::Series> all;
  for (const size_t shard : run.holders()) {
    ABSL_RETURN_IF_ERROR(fan_out.Stream<v1::ListSeriesResponse>(shard, own, [&](auto& page) {
      for (v1::Series& series : *page.mutable_series()) {
        if (seen.insert(series.id()).second) all.push_back(std::move(series));
      }
      return true;
    }));
  }
  std::ranges::sort(all, IsListedBefore);
  return SendSeries(all, reply);
}

// One shard's curves, with the numbers that are shown.
class Curves {
 public:
  Curves(const FanOut& fan_out, const ShardedRun& run, size_t shard,
         const v1::ReadCurvesRequest& request)
      : run_(run), shard_(shard), feed_(fan_out, shard, OwnRequest(request)) {}

  // Goes to the first curve, and adds how far this shard's answer goes.
  absl::Status Begin(v1::ReadCurvesResponse& first) {
    ABSL_RETURN_IF_ERROR(feed_.Next(page_).status());
    for (v1::MonitoredAttempt& attempt : *page_.mutable_attempts()) {
      attempt.set_attempt(run_.Shown(shard_, attempt.rank(), attempt.attempt()));
      *first.add_attempts() = std::move(attempt);
    }
    return Advance();
  }

  absl::Status Advance() {
    for (head_ = nullptr; next_ == page_.curves_size(); next_ = 0) {
      ABSL_ASSIGN_OR_RETURN(const bool more, feed_.Next(page_));
      if (!more) return absl::OkStatus();
    }
    head_ = page_.mutable_curves(next_++);
    head_->set_attempt(run_.Shown(shard_, head_->rank(), head_->attempt()));
    return absl::OkStatus();
  }

  // Null after the last.
  v1::Curve* head() const { return head_; }

 private:
  v1::ReadCurvesRequest OwnRequest(const v1::ReadCurvesRequest& request) const {
    v1::ReadCurvesRequest own = run_.Addressed(request);
    *own.mutable_filter() = run_.Widened(request.filter());
    own.clear_after();
    for (const v1::MonitoredAttempt& earlier : request.after()) {
      const auto found = run_.Locate(earlier.rank(), earlier.attempt());
      if (found && found->shard == shard_) (*own.add_after() = earlier).set_attempt(found->attempt);
    }
    return own;
  }

  const ShardedRun& run_;
  const size_t shard_;
  Feed<v1::ReadCurvesResponse> feed_;
  v1::ReadCurvesResponse page_;
  int next_ = 0;
  v1::Curve* head_ = nullptr;
};

bool ComesFirst(const v1::Curve* a, const v1::Curve* b) {
  if (a == nullptr || b == nullptr) return a != nullptr;
  if (a->series().id() != b->series().id()) return IsListedBefore(a->series(), b->series());
  return std::pair(a->rank(), a->attempt()) < std::pair(b->rank(), b->attempt());
}

absl::Status ReadCurves(const FanOut& fan_out, const v1::ReadCurvesRequest& request,
                        Reply<v1::ReadCurvesResponse> reply) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindNumbered(fan_out, request.run()));
  if (run.whole()) return fan_out.Stream(run.holders()[0], run.Addressed(request), reply);
  std::list<Curves> parts;
  for (const size_t shard : run.holders()) parts.emplace_back(fan_out, run, shard, request);
  v1::ReadCurvesResponse page;
  for (Curves& part : parts) ABSL_RETURN_IF_ERROR(part.Begin(page));
  SortByAttempt(*page.mutable_attempts());
  for (size_t bytes = 0;;) {
    Curves& next = *std::ranges::min_element(parts, ComesFirst, &Curves::head);
    if (next.head() == nullptr || bytes >= kCurvesPageBytes) {
      ABSL_RETURN_IF_ERROR(Send(reply, page));
      if (next.head() == nullptr) return absl::OkStatus();
      page.Clear();
      bytes = 0;
    }
    if (Chosen(request.filter().attempts(), next.head()->attempt())) {
      bytes += next.head()->ByteSizeLong();
      *page.add_curves() = std::move(*next.head());
    }
    ABSL_RETURN_IF_ERROR(next.Advance());
  }
}

// Each shard answers for its own lowest rank, and the lowest of those is kept.
absl::StatusOr<v1::ReadHistogramsResponse> ReadHistograms(
    const FanOut& fan_out, const v1::ReadHistogramsRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindHolders(fan_out, request.run()));
  ABSL_ASSIGN_OR_RETURN(auto parts, fan_out.AskEach<v1::ReadHistogramsResponse>(
                                        run.holders(), run.Addressed(request)));
  return std::move(*std::ranges::min_element(
      parts, {}, [](const auto& part) { return std::pair(!part.has_rank(), part.rank()); }));
}

}  // namespace

void AddMonitor(Table& table) {
  table.Add(GetMonitoring);
  table.Add(ListSeries);
  table.Add(ReadCurves);
  table.Add(ReadHistograms);
}

}  // namespace probe::engine
