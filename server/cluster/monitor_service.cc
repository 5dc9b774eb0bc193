#include "server/cluster/monitor_service.h"

#include <list>
#include <set>

#include "server/cluster/due_steps.h"
#include "server/cluster/feed.h"
#include "server/cluster/listing.h"
#include "server/cluster/watched_runs.h"
#include "server/shard/series.h"

namespace probe {
namespace {

constexpr size_t kCurvesPageBytes = 1 << 20;

// In the order of ListSeries. Where the servers describe one differently, the first counts.
absl::StatusOr<std::vector<v1::Series>> GatherSeries(FanOut& fan_out, const ClusterRun& run,
                                                     const v1::MonitorFilter& filter) {
  v1::ListSeriesRequest request;
  request.set_run(run.name());
  *request.mutable_filter() = filter;
  std::set<uint64_t> seen;
  std::vector<v1::Series> all;
  for (const size_t server : run.holders()) {
    ABSL_RETURN_IF_ERROR(fan_out.Stream<v1::ListSeriesResponse>(server, request, [&](auto& page) {
      for (v1::Series& series : *page.mutable_series()) {
        if (seen.insert(series.id()).second) all.push_back(std::move(series));
      }
      return true;
    }));
  }
  std::ranges::sort(all, IsListedBefore);
  return all;
}

// One server's curves, with the numbers that are shown.
class Curves {
 public:
  Curves(FanOut& fan_out, const ClusterRun& run, size_t server,
         const v1::ReadCurvesRequest& request)
      : run_(run), server_(server), feed_(fan_out, server, OwnRequest(request)) {}

  // Goes to the first curve, and adds how far this server's answer goes.
  absl::Status Begin(v1::ReadCurvesResponse& first) {
    ABSL_RETURN_IF_ERROR(feed_.Next(page_).status());
    for (v1::MonitoredAttempt& attempt : *page_.mutable_attempts()) {
      attempt.set_attempt(run_.Shown(server_, attempt.rank(), attempt.attempt()));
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
    head_->set_attempt(run_.Shown(server_, head_->rank(), head_->attempt()));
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
      const ClusterRun::Attempt* place = run_.FindAttempt(earlier.rank(), earlier.attempt());
      if (place == nullptr || place->server != server_) continue;
      (*own.add_after() = earlier).set_attempt(place->held.attempt());
    }
    return own;
  }

  const ClusterRun& run_;
  const size_t server_;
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

absl::Status GatherCurves(FanOut& fan_out, const v1::ReadCurvesRequest& request,
                          Reply<v1::ReadCurvesResponse> reply) {
  ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request.run()));
  std::list<Curves> parts;
  for (const size_t server : run.holders()) parts.emplace_back(fan_out, run, server, request);
  v1::ReadCurvesResponse page;
  for (Curves& part : parts) ABSL_RETURN_IF_ERROR(part.Begin(page));
  SortByAttempt(*page.mutable_attempts());
  for (size_t bytes = 0;;) {
    Curves& next = *std::ranges::min_element(parts, ComesFirst, &Curves::head);
    if (next.head() == nullptr || bytes >= kCurvesPageBytes) {
      if (!reply(std::exchange(page, {}))) return absl::CancelledError("the reader has gone");
      if (next.head() == nullptr) return absl::OkStatus();
      bytes = 0;
    }
    if (Chosen(request.filter().attempts(), next.head()->attempt())) {
      bytes += next.head()->ByteSizeLong();
      *page.add_curves() = std::move(*next.head());
    }
    ABSL_RETURN_IF_ERROR(next.Advance());
  }
}

}  // namespace

grpc::Status ClusterMonitorService::GetMonitoring(Context* context,
                                                  const v1::GetMonitoringRequest* request,
                                                  v1::GetMonitoringResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    if (request->compare_peers()) {
      ABSL_RETURN_IF_ERROR(AskToCompare(fan_out, request->run(), /*monitoring=*/true));
    }
    // Counted on both sides: the alerts of a step that is no longer due are then in the totals.
    ABSL_ASSIGN_OR_RETURN(const ClusterRun before, FindMonitored(fan_out, request->run()));
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run, FindMonitored(fan_out, request->run()));
    ABSL_ASSIGN_OR_RETURN(const ClusterRun after, FindMonitored(fan_out, request->run()));
    response->set_uncompared_steps(
        std::min(std::max(before.DueSteps().size(), after.DueSteps().size()), kListedSteps));
    for (const ClusterRun::Attempt& each : run.attempts()) {
      if (!each.held.has_monitored()) continue;
      v1::MonitoredAttempt& attempt = *response->add_attempts() = each.held.monitored();
      attempt.set_rank(each.held.rank());
      attempt.set_attempt(each.shown);
      attempt.set_connected(each.held.connected());
      attempt.set_finished(each.held.finished());
    }
    return absl::OkStatus();
  });
}

grpc::Status ClusterMonitorService::ListSeries(Context* context,
                                               const v1::ListSeriesRequest* request,
                                               grpc::ServerWriter<v1::ListSeriesResponse>* stream) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request->run()));
    ABSL_ASSIGN_OR_RETURN(const auto series, GatherSeries(fan_out, run, request->filter()));
    return SendSeries(series, [&](const auto& page) { return stream->Write(page); });
  });
}

grpc::Status ClusterMonitorService::ReadCurves(Context* context,
                                               const v1::ReadCurvesRequest* request,
                                               grpc::ServerWriter<v1::ReadCurvesResponse>* stream) {
  return Inquire(peers_, context, [&](FanOut& fan_out) {
    return GatherCurves(fan_out, *request, [&](const auto& page) { return stream->Write(page); });
  });
}

grpc::Status ClusterMonitorService::ListAlerts(Context* context,
                                               const v1::ListAlertsRequest* request,
                                               v1::ListAlertsResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, GatherAlerts(fan_out, *request));
    return absl::OkStatus();
  });
}

}  // namespace probe
