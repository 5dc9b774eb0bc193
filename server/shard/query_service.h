// Answers the CLI and other readers. proto/probe/v1/query.proto states the contract.
#pragma once

#include <functional>

#include "probe/v1/query.grpc.pb.h"
#include "server/ingest/presence.h"
#include "server/replay/scheduler.h"
#include "server/shard/comparisons.h"
#include "server/store/reader.h"
#include "server/watch/rank_comparer.h"

namespace probe {

class QueryService final : public v1::QueryService::Service {
 public:
  struct Options {
    // Empty while at least one worker is connected.
    std::function<std::string()> worker_problem;
    // Reads the server's config file again.
    std::function<absl::StatusOr<ReplaySettings>()> reload_settings;
    // In a group, the ranks are not this store's alone to compare.
    bool compares_ranks = true;
  };

  QueryService(const StoreReader& reader, StoreWriter& writer, const Presence& presence,
               Scheduler& scheduler, Options options)
      : reader_(reader),
        writer_(writer),
        presence_(presence),
        scheduler_(scheduler),
        options_(std::move(options)),
        due_(reader, writer, presence, [&scheduler] { return scheduler.settings().policy; }) {
    if (options_.compares_ranks) comparer_.emplace(due_);
  }

  using Context = grpc::ServerContext;
  grpc::Status ListRuns(Context*, const v1::ListRunsRequest*, v1::ListRunsResponse*) override;
  grpc::Status FindJob(Context*, const v1::FindJobRequest*, v1::FindJobResponse*) override;
  grpc::Status GetSummary(Context*, const v1::GetSummaryRequest*, v1::GetSummaryResponse*) override;
  grpc::Status ListResults(Context*, const v1::ListResultsRequest*,
                           v1::ListResultsResponse*) override;
  grpc::Status GetCall(Context*, const v1::GetCallRequest*, v1::GetCallResponse*) override;
  grpc::Status ReadCalls(Context*, const v1::ReadCallsRequest*,
                         grpc::ServerWriter<v1::ReadCallsResponse>*) override;
  grpc::Status ListSteps(Context*, const v1::ListStepsRequest*,
                         grpc::ServerWriter<v1::ListStepsResponse>*) override;
  grpc::Status Compare(Context*, const v1::CompareRequest*,
                       grpc::ServerWriter<v1::CompareResponse>*) override;
  grpc::Status ReadChunks(Context*, const v1::ReadChunksRequest*,
                          grpc::ServerWriter<v1::ReadChunksResponse>*) override;
  grpc::Status ExportRun(Context*, const v1::ExportRunRequest*,
                         grpc::ServerWriter<v1::UploadRequest>*) override;
  grpc::Status ExplainCall(Context*, const v1::ExplainCallRequest*,
                           v1::ExplainCallResponse*) override;
  grpc::Status Recheck(Context*, const v1::RecheckRequest*, v1::RecheckResponse*) override;
  grpc::Status ControlRun(Context*, const v1::ControlRunRequest*, v1::ControlRunResponse*) override;
  grpc::Status FindFirstNan(Context*, const v1::FindFirstNanRequest*,
                            v1::FindFirstNanResponse*) override;
  grpc::Status CheckRanks(Context*, const v1::CheckRanksRequest*, v1::CheckRanksResponse*) override;

  // Fills in `unmatched_lists`.
  absl::Status AddUnmatchedLists(uint32_t run, v1::GetSummaryResponse& summary) const;

  StoreDueSteps& due() { return due_; }
  // Finds the run, and turns what `answer` makes of it into gRPC's status.
  grpc::Status WithRun(const std::string& name,
                       absl::FunctionRef<absl::Status(stored::Run&)> answer) const;

 private:
  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
  Scheduler& scheduler_;
  const Options options_;
  Comparisons comparisons_;
  StoreDueSteps due_;
  std::optional<RankComparer> comparer_;
};

}  // namespace probe
