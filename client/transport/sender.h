// Streams a queue to the server, on threads of its own.
#pragma once

#include <atomic>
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
#include "client/transport/sink.h"
#include "common/channel.h"
#include "probe/v1/ingest.grpc.pb.h"

namespace probe {

// Reconnects for as long as it lives, and repeats whatever was not acknowledged.
class Sender final : public Sink {
 public:
  struct Options {
    Endpoint endpoint;
    v1::Hello hello;
    // Called on the sender's thread, with a line for the user, when the connection's state changes.
    std::function<void(const std::string&)> report;
    // Called when the server turns out to lack chunks that were queued.
    std::function<void()> on_missing_chunks;
    // Called with each acknowledgement, for the orders in it.
    std::function<void(const v1::UploadResponse&)> on_response;
  };

  // `queue` and `dictionary` must outlive the sender.
  Sender(Options options, SendQueue& queue, const Dictionary& dictionary);
  // Cuts the stream and joins the threads, without waiting for the queue.
  ~Sender() override;

  std::string problem() const override;
  std::string Describe(const SendQueue::Totals& totals) const override;
  double cpu_seconds() const override { return cpu_seconds_; }

 private:
  using Stream = grpc::ClientReaderWriter<v1::UploadRequest, v1::UploadResponse>;

  void Run();
  absl::Status Connect();
  void Pump(Stream& stream, uint64_t position, const absl::Notification& broken);
  void MendDigest(const SendQueue::Entry& entry, v1::Chunk& chunk) const;
  void SetProblem(const std::string& problem);

  const Options options_;
  SendQueue& queue_;
  const Dictionary& dictionary_;
  absl::Notification stopping_;
  mutable absl::Mutex mu_;
  grpc::ClientContext* context_ ABSL_GUARDED_BY(mu_) = nullptr;
  std::string problem_ ABSL_GUARDED_BY(mu_);
  double grpc_seconds_ = 0;  // It belongs to the thread.
  std::atomic<double> cpu_seconds_ = 0;
  std::thread thread_;
};

}  // namespace probe
