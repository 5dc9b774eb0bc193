#include "server/cluster/browse_service.h"

#include <map>

#include "server/cluster/cluster_run.h"
#include "server/cluster/listing.h"
#include "server/cluster/summary.h"
#include "server/shard/browse_service.h"
#include "server/shard/histograms.h"

namespace probe {
namespace {

// The last page has no token, and an empty bookmark would mean the start of the list.
std::string BookmarkAtEnd(const FanOut& fan_out, const std::string& run) {
  v1::GroupPageToken token;
  token.set_run(run);
  for (size_t i = 0; i < fan_out.peers().size(); ++i) token.add_parts()->set_done(true);
  return token.SerializeAsString();
}

absl::Status GatherWindow(FanOut& fan_out, const v1::ReadWindowRequest& request,
                          v1::ReadWindowResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ClusterRun run,
                        ClusterRun::Find(fan_out, request.run(), request.filter().ranks()));
  if (request.with_total()) {
    v1::GetSummaryRequest question;
    question.set_run(run.name());
    *question.mutable_filter() = request.filter();
    ABSL_ASSIGN_OR_RETURN(const auto summary, GatherSummary(fan_out, question));
    response.set_total(CallsWith(request.filter(), summary.counts()));
  }
  v1::ListResultsRequest listing;
  listing.set_run(run.name());
  *listing.mutable_filter() = request.filter();
  listing.set_page_token(request.bookmark());
  uint64_t to_skip = request.skip(), to_give = std::min(request.size(), kMaxWindow);
  // A token stands only at the end of a page, so pages end where the window begins and ends.
  while (to_give > 0) {
    listing.set_page_size(std::min<uint64_t>(to_skip > 0 ? to_skip : to_give, kMaxWindow));
    ABSL_ASSIGN_OR_RETURN(const auto page, GatherResults(fan_out, listing));
    if (to_skip == 0) response.mutable_results()->MergeFrom(page.results());
    (to_skip > 0 ? to_skip : to_give) -= page.results_size();
    listing.set_page_token(page.next_page_token());
    if (page.last_page()) break;
  }
  const bool gave_last = listing.page_token().empty() && !response.results().empty();
  response.set_bookmark(gave_last ? BookmarkAtEnd(fan_out, run.name()) : listing.page_token());
  return absl::OkStatus();
}

absl::Status GatherMap(FanOut& fan_out, const v1::MapRunRequest& request,
                       v1::MapRunResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request.run()));
  const v1::MapRunRequest addressed = run.Addressed(request);
  ABSL_ASSIGN_OR_RETURN(const auto extents,
                        fan_out.AskEach<v1::MapExtent>(run.holders(), addressed));
  ABSL_ASSIGN_OR_RETURN(const v1::MapFrame frame, FrameMap(addressed, extents));
  ABSL_ASSIGN_OR_RETURN(const auto maps, fan_out.AskEach<v1::MapRunResponse>(run.holders(), frame));
  *response.mutable_rows() = frame.rows();
  *response.mutable_columns() = frame.columns();
  std::map<std::pair<uint32_t, uint32_t>, v1::MapRunResponse::Cell> cells;
  for (const v1::MapRunResponse& map : maps) {
    for (const v1::MapRunResponse::Cell& cell : map.cells()) {
      const auto [sum, first] = cells.try_emplace({cell.row(), cell.column()}, cell);
      if (first) continue;
      AddCounts(cell.counts(), *sum->second.mutable_counts());
      sum->second.mutable_gaps()->MergeFrom(cell.gaps());
    }
  }
  for (auto& [place, cell] : cells) *response.add_cells() = std::move(cell);
  return absl::OkStatus();
}

// Each server answers for its own lowest rank, and the lowest of those is kept.
absl::Status GatherHistograms(FanOut& fan_out, const v1::ReadHistogramsRequest& request,
                              v1::ReadHistogramsResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request.run()));
  ABSL_ASSIGN_OR_RETURN(auto parts, fan_out.AskEach<v1::ReadHistogramsResponse>(
                                        run.holders(), run.Addressed(request)));
  for (v1::ReadHistogramsResponse& part : parts) {
    if (part.has_rank() && (!response.has_rank() || part.rank() < response.rank())) {
      response = std::move(part);
    }
  }
  return absl::OkStatus();
}

}  // namespace

ClusterBrowseService::ClusterBrowseService(Peers& peers, Answers& answers,
                                           const StoreReader& reader)
    : peers_(peers) {
  answers.Add<v1::MapRunRequest, v1::MapExtent>(std::bind_front(MeasureMap, std::cref(reader)));
  answers.Add<v1::MapFrame, v1::MapRunResponse>(std::bind_front(FillMap, std::cref(reader)));
  answers.Add<v1::ReadHistogramsRequest, v1::ReadHistogramsResponse>(
      std::bind_front(FillHistograms, std::cref(reader)));
}

grpc::Status ClusterBrowseService::ReadWindow(grpc::ServerContext* context,
                                              const v1::ReadWindowRequest* request,
                                              v1::ReadWindowResponse* response) {
  return Inquire(peers_, context,
                 [&](FanOut& fan_out) { return GatherWindow(fan_out, *request, *response); });
}

grpc::Status ClusterBrowseService::MapRun(grpc::ServerContext* context,
                                          const v1::MapRunRequest* request,
                                          v1::MapRunResponse* response) {
  return Inquire(peers_, context,
                 [&](FanOut& fan_out) { return GatherMap(fan_out, *request, *response); });
}

grpc::Status ClusterBrowseService::ReadHistograms(grpc::ServerContext* context,
                                                  const v1::ReadHistogramsRequest* request,
                                                  v1::ReadHistogramsResponse* response) {
  return Inquire(peers_, context,
                 [&](FanOut& fan_out) { return GatherHistograms(fan_out, *request, *response); });
}

}  // namespace probe
