#include "server/ingest/ingest_service.h"

namespace probe {

RawStream* IngestService::Upload(grpc::CallbackServerContext* context) {
  return Answer(*context, Verdicts::kRefused);
}

RawStream* IngestService::Import(grpc::CallbackServerContext* context) {
  return Answer(*context, Verdicts::kTaken);
}

RawStream* IngestService::Answer(grpc::CallbackServerContext& context, Verdicts verdicts) {
  const auto stream = std::make_shared<UploadStream>(shared_, context, verdicts);
  stream->Start(absl::OkStatus());
  absl::MutexLock lock(mu_);
  streams_.push_back(stream);
  return stream.get();
}

void IngestService::Watch() {
  while (!stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(500))) {
    absl::MutexLock lock(mu_);
    std::erase_if(streams_, [](const std::weak_ptr<UploadStream>& known) {
      const std::shared_ptr<UploadStream> stream = known.lock();
      if (stream != nullptr) stream->EndIfStalled();
      return stream == nullptr;
    });
  }
}

}  // namespace probe
