// Pages through the results or the alerts of a run that lies on several servers.
#pragma once

#include "server/cluster/fan_out.h"

namespace probe {

// The token holds each server's own, so nothing is kept between pages. In the order of arrival each
// server's items keep their order, and the servers take turns.
absl::StatusOr<v1::ListResultsResponse> GatherResults(FanOut& fan_out,
                                                      const v1::ListResultsRequest& request);
absl::StatusOr<v1::ListAlertsResponse> GatherAlerts(FanOut& fan_out,
                                                    const v1::ListAlertsRequest& request);

}  // namespace probe
