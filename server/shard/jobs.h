// Answers the questions about which runs and jobs a store has.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "probe/v1/query.pb.h"
#include "server/ingest/presence.h"
#include "server/store/reader.h"

namespace probe {

absl::StatusOr<v1::ListRunsResponse> ListStoredJobs(const StoreReader& reader,
                                                    const Presence& presence,
                                                    const v1::ListRunsRequest& request);

// Lists the jobs of the run that `name` means. With `any_job`, "NAME@JOB" lists them even if the
// store lacks that job, which another server of the group may have.
absl::StatusOr<v1::FindJobResponse> FindStoredJob(const StoreReader& reader,
                                                  const std::string& name, bool any_job = false);

}  // namespace probe
