#include "server/replay/remote_service.h"

#include "common/base/text.h"
#include "common/net/channel.h"
#include "server/ingest/checks.h"

namespace probe {
namespace {

class RemoteWorkerLink final : public WorkerLink {
 public:
  explicit RemoteWorkerLink(RemoteReplayService::LeaseStream& stream) : stream_(stream) {}

  bool AwaitReady() {
    v1::LeaseRequest request;
    if (!stream_.Read(&request)) return false;
    if (!request.ready()) status_ = absl::InvalidArgumentError("an answer with no job");
    return status_.ok();
  }

  bool Send(v1::WorkResponse& jobs) override {
    for (v1::Job& job : *jobs.mutable_jobs()) job.clear_error_data_prefix();
    return stream_.Write(jobs);
  }

  bool Receive(v1::WorkRequest& answer) override {
    v1::LeaseRequest request;
    if (!stream_.Read(&request)) return false;
    if (request.has_ending()) {
      ending_ = {request.ending().by_call(), ValidUtf8(FirstLine(request.ending().how()))};
      return false;
    }
    answer = std::move(*request.mutable_answer());
    status_ =
        answer.has_verdict() ? ValidateVerdict(answer.verdict()) : ValidateChunk(answer.chunk());
    return status_.ok();
  }

  WorkerEnding Ending() override { return ending_; }
  const absl::Status& status() const { return status_; }

 private:
  RemoteReplayService::LeaseStream& stream_;
  WorkerEnding ending_ = {false, "was cut off from the server"};
  absl::Status status_;
};

}  // namespace

grpc::Status RemoteReplayService::Lease(grpc::ServerContext*, LeaseStream* stream) {
  RemoteWorkerLink link(*stream);
  ++dispatcher_.workers();
  while (link.AwaitReady() && !dismissed_ &&
         dispatcher_.Exchange(dispatcher_.Take(absl::ZeroDuration()), link)) {
  }
  --dispatcher_.workers();
  return ToGrpc(dismissed_ ? absl::UnavailableError("the server is stopping") : link.status());
}

grpc::Status RemoteReplayService::FetchChunks(grpc::ServerContext*,
                                              const v1::FetchChunksRequest* request,
                                              grpc::ServerWriter<v1::FetchChunksResponse>* stream) {
  return dispatcher_.SendChunks(*request, *stream);
}

}  // namespace probe
