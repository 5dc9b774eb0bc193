// Takes uploads from training processes. proto/probe/v1/ingest.proto states the contract.
#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "probe/v1/ingest.grpc.pb.h"
#include "server/ingest/upload_stream.h"

namespace probe {

// Messages come as bytes, and are parsed only when their turn comes. It must outlive the server
// that it is registered with.
class IngestService final
    : public v1::IngestService::WithRawCallbackMethod_Upload<
          v1::IngestService::WithRawCallbackMethod_Import<v1::IngestService::Service>> {
 public:
  IngestService(Destination destination, const UploadLimits& limits)
      : shared_{std::move(destination), limits}, watchman_([this] { Watch(); }) {}
  ~IngestService() override { stopping_.Notify(); }

  RawStream* Upload(grpc::CallbackServerContext* context) override;
  RawStream* Import(grpc::CallbackServerContext* context) override;

 private:
  using Service::Import;
  using Service::Upload;

  RawStream* Answer(grpc::CallbackServerContext& context, Verdicts verdicts);
  void Watch();

  UploadStream::Shared shared_;
  absl::Mutex mu_;
  std::vector<std::weak_ptr<UploadStream>> streams_ ABSL_GUARDED_BY(mu_);
  absl::Notification stopping_;
  std::jthread watchman_;
};

}  // namespace probe
