// Streams a queue to the server, on threads of its own.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "client/transport/dictionary.h"
#include "client/transport/send_queue.h"
#include "client/transport/sink.h"
#include "client/transport/spooler.h"
#include "common/net/channel.h"
#include "probe/v1/ingest.grpc.pb.h"

namespace probe {

// Reconnects for as long as it lives, and repeats whatever was not acknowledged.
class Sender final : public Sink {
 public:
  struct Options {
    Endpoint endpoint;
    v1::Hello hello;
    std::filesystem::path spool_folder;
    int64_t spool_bytes = 0;  // 0: there is no spool.
    // Told when the state of the connection or of the spool changes.
    Report report;
    // Called when the server turns out to lack chunks that were queued.
    std::function<void()> on_missing_chunks;
    // Called with each acknowledgement, for the orders in it.
    std::function<void(const v1::UploadResponse&)> on_response;
    // How often to ask for the counts of the verdicts, at present.
    std::function<absl::Duration()> verdict_interval = absl::InfiniteDuration;
  };

  // `queue` and `dictionary` must outlive the sender.
  Sender(Options options, SendQueue& queue, const Dictionary& dictionary);
  // Cuts the stream and joins the threads, without waiting for the queue.
  ~Sender() override { Stop(); }

  void Close() override;
  std::string problem() const override { return problem_.get(); }
  std::string spool_problem() const override;
  std::string Describe(const SendQueue::Totals& totals) const override;
  double cpu_seconds() const override;

 private:
  using Stream = grpc::ClientReaderWriter<v1::UploadRequest, v1::UploadResponse>;

  void Stop();
  void Run();
  absl::Status Connect();
  absl::Status Pump(Stream& stream, uint64_t position, const absl::Notification& broken);
  // Leaves `request` empty if that part of the spool is lost.
  absl::Status ReadSpool(uint64_t& position, v1::UploadRequest& request);
  void Hear(const v1::UploadResponse& response);
  void SetProblem(const absl::Status& status);

  const Options options_;
  SendQueue& queue_;
  const Dictionary& dictionary_;
  absl::Notification stopping_;
  mutable absl::Mutex mu_;
  grpc::ClientContext* context_ ABSL_GUARDED_BY(mu_) = nullptr;
  SendQueue::Count undelivered_ ABSL_GUARDED_BY(mu_);
  SharedText problem_;
  // These three belong to the thread.
  double grpc_seconds_ = 0;
  bool refused_midway_ = false;  // The last stream was welcomed, and then refused.
  bool told_of_damage_ = false;
  std::atomic<double> cpu_seconds_ = 0;
  const std::unique_ptr<Spooler> spooler_;  // May be null.
  std::set<std::string> told_causes_;  // Since it was last connected. It belongs to the thread.
  std::thread thread_;
};

}  // namespace probe
