// Sums a run up.
#pragma once

#include "absl/status/statusor.h"
#include "probe/v1/query.pb.h"
#include "server/ingest/presence.h"
#include "server/store/reader.h"

namespace probe {

// Fills everything but `worker_problem` and the tickets. The filter's outcomes narrow the findings
// only, so that the counts still say how much was checked.
absl::StatusOr<v1::GetSummaryResponse> Summarise(const StoreReader& reader,
                                                 const Presence& presence, uint32_t run,
                                                 const v1::Filter& filter);

}  // namespace probe
