// Takes uploads from training processes. proto/probe/v1/ingest.proto states the contract.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "probe/v1/ingest.grpc.pb.h"
#include "server/ingest/intake.h"
#include "server/ingest/presence.h"
#include "server/store/writer.h"

namespace probe {

// Each stream has a thread, and holds the tensors of one message at a time: a slow store slows its
// reading.
class IngestService final : public v1::IngestService::Service {
 public:
  // `on_calls` is called after calls may have been queued.
  IngestService(const StoreReader& reader, StoreWriter& writer, Presence& presence,
                std::function<void()> on_calls)
      : reader_(reader), writer_(writer), presence_(presence), on_calls_(std::move(on_calls)) {}

  using Stream = grpc::ServerReaderWriter<v1::UploadResponse, v1::UploadRequest>;
  grpc::Status Upload(grpc::ServerContext* context, Stream* stream) override;

 private:
  // What one stream has been told.
  struct Told {
    // Unset while the stream has entries that are not synced.
    std::optional<uint64_t> position;
    uint64_t order = 0;
    std::set<std::string> failed_ops;
  };

  absl::Status Serve(Stream& stream);
  absl::Status TakeBatches(const AttemptKey& key, Intake& intake, Stream& stream);
  absl::Status Acknowledge(const AttemptKey& key, Told& told, Stream& stream);

  const StoreReader& reader_;
  StoreWriter& writer_;
  Presence& presence_;
  const std::function<void()> on_calls_;
};

}  // namespace probe
