// Takes uploads from training processes. proto/probe/v1/ingest.proto states the contract.
#pragma once

#include "probe/v1/ingest.grpc.pb.h"
#include "server/ingest/upload.h"

namespace probe {

// Each stream has a thread, and holds the tensors of one message at a time: a slow store slows its
// reading.
class IngestService final : public v1::IngestService::Service {
 public:
  explicit IngestService(Destination destination) : destination_(std::move(destination)) {}

  using Stream = grpc::ServerReaderWriter<v1::UploadResponse, v1::UploadRequest>;
  grpc::Status Upload(grpc::ServerContext* context, Stream* stream) override;
  grpc::Status Import(grpc::ServerContext* context, Stream* stream) override;

 private:
  grpc::Status Answer(grpc::ServerContext& context, Stream& stream, Verdicts verdicts);
  absl::Status Serve(Stream& stream, Verdicts verdicts);

  const Destination destination_;
};

}  // namespace probe
