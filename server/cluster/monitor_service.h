// The monitor's service of a server in a group.
#pragma once

#include "probe/v1/monitor.grpc.pb.h"
#include "server/cluster/peers.h"

namespace probe {

class ClusterMonitorService final : public v1::MonitorService::Service {
 public:
  // Borrows `peers`.
  explicit ClusterMonitorService(Peers& peers) : peers_(peers) {}

  using Context = grpc::ServerContext;
  grpc::Status GetMonitoring(Context*, const v1::GetMonitoringRequest*,
                             v1::GetMonitoringResponse*) override;
  grpc::Status ListSeries(Context*, const v1::ListSeriesRequest*,
                          grpc::ServerWriter<v1::ListSeriesResponse>*) override;
  grpc::Status ReadCurves(Context*, const v1::ReadCurvesRequest*,
                          grpc::ServerWriter<v1::ReadCurvesResponse>*) override;
  grpc::Status ListAlerts(Context*, const v1::ListAlertsRequest*, v1::ListAlertsResponse*) override;

 private:
  Peers& peers_;
};

}  // namespace probe
