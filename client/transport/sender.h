// Streams a queue to the server, on threads of its own.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "client/transport/dictionary.h"
#include "client/transport/send_queue.h"
#include "common/channel.h"
#include "probe/v1/ingest.grpc.pb.h"

namespace probe {

// Reconnects for as long as it lives, and repeats whatever was not acknowledged.
class Sender {
 public:
  struct Options {
    Endpoint endpoint;
    v1::Hello hello;
    // Called on the sender's thread, with a line for the user, when the connection's state changes.
    std::function<void(const std::string&)> report;
    // Called when the server no longer has entries that it acknowledged.
    std::function<void()> on_amnesia;
  };

  // `queue` and `dictionary` must outlive the sender.
  Sender(Options options, SendQueue& queue, const Dictionary& dictionary);
  // Cuts the stream and joins the threads, without waiting for the queue.
  ~Sender();

  // Why the server cannot be reached now; empty if it can.
  std::string problem() const;

 private:
  using Stream = grpc::ClientReaderWriter<v1::UploadRequest, v1::UploadResponse>;

  void Run();
  absl::Status Connect();
  void Pump(Stream& stream, uint64_t position, const absl::Notification& broken);
  void SetProblem(const std::string& problem);

  const Options options_;
  SendQueue& queue_;
  const Dictionary& dictionary_;
  absl::Notification stopping_;
  mutable absl::Mutex mu_;
  grpc::ClientContext* context_ ABSL_GUARDED_BY(mu_) = nullptr;
  std::string problem_ ABSL_GUARDED_BY(mu_);
  std::thread thread_;
};

}  // namespace probe
