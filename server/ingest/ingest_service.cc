#include "server/ingest/ingest_service.h"

#include "absl/status/status_macros.h"
#include "common/channel.h"
#include "server/log.h"

namespace probe {

grpc::Status IngestService::Upload(grpc::ServerContext* context, Stream* stream) {
  return Answer(*context, *stream, Verdicts::kRefused);
}

grpc::Status IngestService::Import(grpc::ServerContext* context, Stream* stream) {
  return Answer(*context, *stream, Verdicts::kTaken);
}

grpc::Status IngestService::Answer(grpc::ServerContext& context, Stream& stream,
                                   Verdicts verdicts) {
  const absl::Status status = Serve(stream, verdicts);
  if (!status.ok()) Log("refused an upload from ", context.peer(), ": ", status.message());
  return ToGrpc(status);
}

absl::Status IngestService::Serve(Stream& stream, Verdicts verdicts) {
  v1::UploadRequest first;
  if (!stream.Read(&first)) return absl::OkStatus();
  if (!first.has_hello()) return absl::InvalidArgumentError("a stream must begin with a hello");
  ABSL_ASSIGN_OR_RETURN(const auto upload,
                        probe::Upload::Open(destination_, first.hello(), verdicts));
  const auto acknowledge = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const v1::UploadResponse response, upload->Acknowledge());
    stream.Write(response);  // If the client has gone, the next read says so.
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(acknowledge());
  while (true) {
    Received received;
    if (!stream.Read(received.request)) return acknowledge();
    const bool asked = received.request->batch().acknowledge();
    ABSL_RETURN_IF_ERROR(upload->Take(std::move(received)));
    if (asked) ABSL_RETURN_IF_ERROR(acknowledge());
  }
}

}  // namespace probe
