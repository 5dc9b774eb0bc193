#include "server/shard/monitor_service.h"

#include "absl/status/status_macros.h"
#include "server/shard/alert_pages.h"
#include "server/shard/curves.h"
#include "server/shard/series.h"
#include "server/shard/with_run.h"

namespace probe {

grpc::Status MonitorService::GetMonitoring(Context*, const v1::GetMonitoringRequest* request,
                                           v1::GetMonitoringResponse* response) {
  return AnswerForRun(
      reader_, writer_, request->run(), [&](const stored::Run& run) -> absl::Status {
        if (request->compare_peers()) ABSL_RETURN_IF_ERROR(watch_.CompareNow({run.id()}));
        // Counted on both sides: the alerts of a step that is no longer due are then in the totals.
        ABSL_ASSIGN_OR_RETURN(const auto due_before,
                              MarkedSteps(reader_.database(), keys::Table::kPeersDue, run.id()));
        ABSL_ASSIGN_OR_RETURN(auto attempts, MonitoredAttempts(reader_, run.id()));
        ABSL_ASSIGN_OR_RETURN(const auto due_after,
                              MarkedSteps(reader_.database(), keys::Table::kPeersDue, run.id()));
        response->set_uncompared_steps(std::max(due_before.size(), due_after.size()));
        for (v1::MonitoredAttempt& attempt : attempts) {
          attempt.set_connected(!attempt.finished() &&
                                presence_.Has({run.id(), attempt.rank(), attempt.attempt()}));
          *response->add_attempts() = std::move(attempt);
        }
        return absl::OkStatus();
      });
}

grpc::Status MonitorService::ListSeries(Context*, const v1::ListSeriesRequest* request,
                                        grpc::ServerWriter<v1::ListSeriesResponse>* stream) {
  return AnswerForRun(
      reader_, writer_, request->run(), [&](const stored::Run& run) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(const auto chosen,
                              ChosenSeries(reader_, run.id(), MonitorChoice(request->filter())));
        return SendSeries(chosen, [&](const auto& page) { return stream->Write(page); });
      });
}

grpc::Status MonitorService::ReadCurves(Context* context, const v1::ReadCurvesRequest* request,
                                        grpc::ServerWriter<v1::ReadCurvesResponse>* stream) {
  return AnswerForRun(reader_, writer_, request->run(), [&](const stored::Run& run) {
    return ReadCurvePages(
        reader_, run.id(), *request, [&] { return context->IsCancelled(); },
        [&](const v1::ReadCurvesResponse& page) { return stream->Write(page); });
  });
}

grpc::Status MonitorService::ListAlerts(Context*, const v1::ListAlertsRequest* request,
                                        v1::ListAlertsResponse* response) {
  return AnswerForRun(
      reader_, writer_, request->run(), [&](const stored::Run& run) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(*response, ListAlertPage(reader_, run.id(), *request));
        return absl::OkStatus();
      });
}

}  // namespace probe
