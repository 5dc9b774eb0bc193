// Answers for the monitor's readings. proto/probe/v1/monitor.proto states the contract.
#pragma once

#include "probe/v1/monitor.grpc.pb.h"
#include "server/watch/outlier_watcher.h"

namespace probe {

class MonitorService final : public v1::MonitorService::Service {
 public:
  // Borrows all three.
  MonitorService(const StoreReader& reader, StoreWriter& writer, const Presence& presence)
      : reader_(reader), writer_(writer), presence_(presence), watch_(reader, writer, presence) {}

  using Context = grpc::ServerContext;
  grpc::Status GetMonitoring(Context*, const v1::GetMonitoringRequest*,
                             v1::GetMonitoringResponse*) override;
  grpc::Status ListSeries(Context*, const v1::ListSeriesRequest*,
                          grpc::ServerWriter<v1::ListSeriesResponse>*) override;
  grpc::Status ReadCurves(Context*, const v1::ReadCurvesRequest*,
                          grpc::ServerWriter<v1::ReadCurvesResponse>*) override;
  grpc::Status ListAlerts(Context*, const v1::ListAlertsRequest*, v1::ListAlertsResponse*) override;

 private:
  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
  OutlierWatcher watch_;
};

}  // namespace probe
