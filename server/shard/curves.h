// Reads series over their steps, and thins the long ones.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "probe/v1/monitor.pb.h"
#include "server/store/reader.h"

namespace probe {

// Passes on the answer to MonitorService.ReadCurves, until `take` returns false or `cancelled`
// true. Its memory does not grow with the number of steps.
absl::Status ReadCurvePages(const StoreReader& reader, uint32_t run,
                            const v1::ReadCurvesRequest& request,
                            absl::FunctionRef<bool()> cancelled,
                            absl::FunctionRef<bool(const v1::ReadCurvesResponse&)> take);

}  // namespace probe
