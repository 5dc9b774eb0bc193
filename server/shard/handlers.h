// The StoreShard's handlers, each named for the method of ShardService or AdminService that it
// answers. store_shard.cc puts them into its tables.
#pragma once

#include "query/order.h"
#include "server/shard/store_shard.h"

namespace probe::shard {

// What a handler is given besides its request.
struct Context : Store {
  const Caller& caller;
  const StoreShard::Parts& parts;
  TicketTimes& tickets;
  LastPassCache& last_passes;
  stored::Run run;  // The job that the request names. Empty for a request about the whole store.
};

// admin.cc
absl::StatusOr<v1::DeleteRunResponse> DeleteRun(Context&, const v1::DeleteRunRequest&);
absl::Status BackUp(Context&, const v1::BackUpRequest&, Reply<v1::BackUpResponse>);
absl::StatusOr<v1::CheckStoreResponse> CheckStore(Context&, const v1::CheckStoreRequest&);

// alert_pages.cc
absl::StatusOr<v1::ShardAlerts> ListAlerts(Context&, const v1::ShardAlertsRequest&);

// calls.cc
absl::StatusOr<v1::GetCallResponse> GetCall(Context&, const v1::GetCallRequest&);
absl::Status ListSteps(Context&, const v1::ListStepsRequest&, Reply<v1::ListStepsResponse>);
absl::Status ReadCalls(Context&, const v1::ReadCallsRequest&, Reply<v1::ReadCallsResponse>);
absl::Status ReadChunks(Context&, const v1::ReadChunksRequest&, Reply<v1::ReadChunksResponse>);

// curves.cc. Its memory does not grow with the number of steps.
absl::Status ReadCurves(Context&, const v1::ReadCurvesRequest&, Reply<v1::ReadCurvesResponse>);

// failures.cc
absl::StatusOr<v1::FindLastPassesResponse> FindLastPasses(Context&,
                                                          const v1::FindLastPassesRequest&);
absl::StatusOr<v1::Done> NoteFailures(Context&, const v1::NoteFailuresRequest&);

// histograms.cc. It is ResourceExhausted if the answer would not fit into one message.
absl::StatusOr<v1::ReadHistogramsResponse> ReadHistograms(Context&,
                                                          const v1::ReadHistogramsRequest&);

// jobs.cc
absl::StatusOr<v1::RunInventory> GetInventory(Context&, const v1::GetInventoryRequest&);
absl::StatusOr<v1::ShardRuns> ListRuns(Context&, const v1::ListRunsRequest&);
absl::StatusOr<v1::FindJobResponse> FindJob(Context&, const v1::FindJobRequest&);
absl::StatusOr<v1::ListDueRunsResponse> ListDueRuns(Context&, const v1::ListDueRunsRequest&);

// listing.cc
absl::StatusOr<v1::ShardResults> ListResults(Context&, const v1::ShardResultsRequest&);
absl::StatusOr<v1::CountResultsResponse> CountResults(Context&, const v1::CountResultsRequest&);

// map.cc
absl::StatusOr<v1::MapExtent> MeasureMap(Context&, const v1::MapRunRequest&);
absl::StatusOr<v1::MapRunResponse> FillMap(Context&, const v1::MapFrame&);

// orders.cc
absl::StatusOr<v1::ControlRunResponse> ControlRun(Context&, const v1::ControlRunRequest&);
absl::StatusOr<v1::Done> OrderCaptures(Context&, const v1::OrderCapturesRequest&);

// replays.cc
absl::StatusOr<v1::ExplainCallResponse> ExplainCall(Context&, const v1::ExplainCallRequest&);
absl::StatusOr<v1::RecheckResponse> Recheck(Context&, const v1::RecheckRequest&);

// run_export.cc. Of a rank that is still uploading it gives what has come so far, and it leaves out
// the chunks that the store lacks.
absl::Status ExportAttempt(Context&, const v1::ExportAttemptRequest&, Reply<v1::UploadRequest>);

// series.cc
absl::Status ListSeries(Context&, const v1::ListSeriesRequest&, Reply<v1::ListSeriesResponse>);

// step_checks.cc
absl::StatusOr<v1::Done> CompareNow(Context&, const v1::CompareNowRequest&);
absl::Status ListSharedCalls(Context&, const v1::ListSharedCallsRequest&,
                             Reply<v1::ListStepsResponse>);
absl::StatusOr<v1::ReadCallsResponse> ReadSharedCalls(Context&, const v1::ReadSharedCallsRequest&);
absl::StatusOr<v1::Done> ReviseVerdicts(Context&, const v1::ReviseVerdictsRequest&);
absl::Status ReadReadings(Context&, const v1::ReadReadingsRequest&, Reply<v1::Call>);
absl::StatusOr<v1::Done> RecordOutliers(Context&, const v1::RecordOutliersRequest&);

// summary.cc
absl::StatusOr<v1::ShardSummary> GetSummary(Context&, const v1::ShardSummaryRequest&);

}  // namespace probe::shard
