// Runs the diagnoses on a stored run.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "probe/v1/diagnosis.pb.h"
#include "server/shard/store_source.h"

namespace probe {

inline v1::Filter FilterOf(const v1::Extent& extent) {
  v1::Filter filter;
  *filter.mutable_ranks() = extent.ranks();
  *filter.mutable_steps() = extent.steps();
  *filter.mutable_attempts() = extent.attempts();
  return filter;
}

// `diagnose` is FindFirstNan or CheckRanks.
template <typename Response, typename Diagnose>
absl::Status DiagnoseRun(const StoreReader& reader, const Presence& presence,
                         const stored::Run& run, const v1::Extent& extent, Diagnose diagnose,
                         absl::FunctionRef<bool()> cancelled, Response& response) {
  ABSL_ASSIGN_OR_RETURN(const auto source,
                        OpenStoreSource(reader, presence, run, FilterOf(extent)));
  ABSL_ASSIGN_OR_RETURN(response, diagnose(*source, cancelled));
  return absl::OkStatus();
}

}  // namespace probe
