// Pages through the results of a run that lies on several servers.
#pragma once

#include "server/peers/inquiry.h"

namespace probe {

// The token holds each server's own, so nothing is kept between pages. In ORDER_JUDGED each
// server's verdicts keep their order, and the servers take turns.
absl::StatusOr<v1::ListResultsResponse> GatherResults(Inquiry& inquiry,
                                                      const v1::ListResultsRequest& request);

}  // namespace probe
