// The query service of a server in a group. It answers as one server would that had every rank.
#pragma once

#include "probe/v1/query.grpc.pb.h"
#include "server/cluster/peers.h"
#include "server/shard/comparisons.h"

namespace probe {

class ClusterQueryService final : public v1::QueryService::Service {
 public:
  // Borrows `peers`.
  explicit ClusterQueryService(Peers& peers) : peers_(peers) {}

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

 private:
  Peers& peers_;
  Comparisons comparisons_;
};

}  // namespace probe
