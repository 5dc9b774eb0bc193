// Carries one upload over gRPC. It has no thread: each message waits for a turn on a shared one.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "server/ingest/decoder.h"
#include "server/ingest/turns.h"
#include "server/ingest/upload.h"
#include "server/ingest/upload_limits.h"

namespace probe {

using RawStream = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// A stream reads its next message once the last is stored, so a slow store slows its client. Only
// while the server holds little does it read further ahead. Thread-safe.
class UploadStream final : public RawStream, public std::enable_shared_from_this<UploadStream> {
 public:
  // What all streams have in common. It must outlive them.
  struct Shared {
    // Enough that those who wait for the disk share its syncs, and leave the cores work to do.
    static constexpr int kThreads = 16;

    const Destination destination;
    const UploadLimits limits;
    std::atomic<int> streams = 0;
    std::atomic<int64_t> held_bytes = 0;
    Decoder decoder;
    Turns turns{kThreads};
  };

  UploadStream(Shared& shared, grpc::CallbackServerContext& context, Verdicts verdicts)
      : shared_(shared), context_(context), verdicts_(verdicts) {}

  // From now it keeps itself alive until gRPC is done with it. It ends at once unless `admission`
  // is ok and the server has room.
  void Start(const absl::Status& admission);
  // Ends the stream if its client has kept it waiting for too long.
  void EndIfStalled();

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone() override;

  // Starts whatever can now be started.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Charge(int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void TakeTurn();
  void End(const absl::Status& status);
  // These two set `reply_` if the client is to be answered.
  absl::Status Take(Received received);
  absl::Status Acknowledge();

  Shared& shared_;
  grpc::CallbackServerContext& context_;
  const Verdicts verdicts_;
  // These belong to whoever has the turn, and the buffers to gRPC while it reads or writes.
  std::unique_ptr<Upload> upload_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer reply_;

  absl::Mutex mu_;
  std::shared_ptr<UploadStream> self_ ABSL_GUARDED_BY(mu_);
  std::deque<grpc::ByteBuffer> inbox_ ABSL_GUARDED_BY(mu_);
  int64_t held_bytes_ ABSL_GUARDED_BY(mu_) = 0;  // The inbox, and the message in hand.
  // Once set, the next turn ends the stream with it.
  std::optional<absl::Status> ending_ ABSL_GUARDED_BY(mu_);
  absl::Time last_progress_ ABSL_GUARDED_BY(mu_) = absl::Now();
  bool greeted_ ABSL_GUARDED_BY(mu_) = false;
  bool reading_ ABSL_GUARDED_BY(mu_) = false;
  bool writing_ ABSL_GUARDED_BY(mu_) = false;
  bool read_all_ ABSL_GUARDED_BY(mu_) = false;
  // It has a turn or waits for one. The last turn never gives this up.
  bool in_line_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace probe
