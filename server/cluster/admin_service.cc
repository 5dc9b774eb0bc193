#include "server/cluster/admin_service.h"

#include "absl/strings/str_cat.h"
#include "common/record/jobs.h"
#include "server/cluster/cluster_run.h"
#include "server/cluster/jobs.h"
#include "server/cluster/summary.h"

namespace probe {
namespace {

// Returns the bytes that the run took.
absl::StatusOr<uint64_t> DeleteEverywhere(FanOut& fan_out, const ClusterRun& run, bool force) {
  v1::DeleteRunRequest request;
  request.set_run(run.name());
  request.set_force(force);
  // This server goes last, so that its retention still has the run to try again.
  std::vector<size_t> servers = run.holders();
  std::ranges::stable_partition(servers,
                                [&](size_t server) { return server != fan_out.peers().ordinal(); });
  uint64_t bytes = 0;
  for (const size_t server : servers) {
    const auto deleted = fan_out.Ask<v1::DeleteRunResponse>(server, request);
    if (deleted.ok()) bytes += deleted->size_bytes();
    if (deleted.ok() || absl::IsNotFound(deleted.status())) continue;
    return absl::Status(
        deleted.status().code(),
        absl::StrCat("on ", fan_out.peers().Name(server), ": ", deleted.status().message(),
                     server == servers[0] ? "" : "; the run is gone from some servers already"));
  }
  return bytes;
}

}  // namespace

grpc::Status ClusterAdminService::DeleteRun(grpc::ServerContext* context,
                                            const v1::DeleteRunRequest* request,
                                            v1::DeleteRunResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, GatherJobs(fan_out, request->run()));
    std::vector<ClusterRun> jobs;
    for (const v1::FindJobResponse::Job& job : found.jobs()) {
      if (request->run() != found.run() && job.id() != found.job()) continue;
      ABSL_ASSIGN_OR_RETURN(ClusterRun run,
                            ClusterRun::Find(fan_out, JobName(found.run(), job.id())));
      for (const ClusterRun::Attempt& attempt : run.attempts()) {
        if (attempt.held.connected() && !request->force())
          return StillUploading(attempt.held.rank());
      }
      jobs.push_back(std::move(run));
    }
    // The latest goes last, so that the name never comes to mean an earlier job.
    for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
      ABSL_ASSIGN_OR_RETURN(const uint64_t bytes,
                            DeleteEverywhere(fan_out, *job, request->force()));
      response->set_size_bytes(response->size_bytes() + bytes);
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> DeleteIfDone(FanOut& fan_out, const std::string& run,
                                  absl::Time unwritten_since) {
  v1::GetSummaryRequest request;
  request.set_run(run);
  ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary, GatherSummary(fan_out, request));
  if (summary.counts().pending() + summary.uncompared_steps() > 0) return false;
  ABSL_ASSIGN_OR_RETURN(const ClusterRun cluster_run, ClusterRun::Find(fan_out, run));
  for (const ClusterRun::Attempt& attempt : cluster_run.attempts()) {
    const absl::Time written = cluster_run.OwnTime(
        attempt.server, absl::FromUnixSeconds(attempt.held.updated_unix_seconds()));
    const bool live = !attempt.held.finished() &&
                      (attempt.held.connected() || absl::Now() - written < Retention::kGrace);
    if (live || written > unwritten_since) return false;
  }
  ABSL_RETURN_IF_ERROR(DeleteEverywhere(fan_out, cluster_run, /*force=*/false).status());
  return true;
}

}  // namespace probe
