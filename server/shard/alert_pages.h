// Pages through a run's alerts.
#pragma once

#include "absl/status/statusor.h"
#include "probe/v1/monitor.pb.h"
#include "server/store/reader.h"

namespace probe {

// `tokens` gets, for each alert, the token of what follows it.
absl::StatusOr<v1::ListAlertsResponse> ListAlertPage(
    const StoreReader& reader, uint32_t run, const v1::ListAlertsRequest& request,
    google::protobuf::RepeatedPtrField<std::string>* tokens = nullptr);

}  // namespace probe
