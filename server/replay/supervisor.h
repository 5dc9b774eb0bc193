// Keeps the local replay workers running, and within their limits.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "server/replay/worker_watch.h"

namespace probe {

// Each worker inherits one end of a socket pair as this descriptor, so no other process can pose as
// one. It needs no certificate, and ends when the server does.
inline constexpr int kWorkerSocket = 3;

// A worker that cannot start says why on standard error, and exits with this status.
inline constexpr int kWorkerCouldNotStart = 2;

class Supervisor {
 public:
  struct Options {
    std::vector<std::string> command;
    int workers = 1;
    // A worker is killed when one call has taken longer, or has filled more memory than this beyond
    // what the worker began with. It is looked at 20 times a second.
    absl::Duration call_time = absl::InfiniteDuration();
    int64_t call_bytes = INT64_MAX;
    // And when it is not ready after this long, which leaves time to compile.
    absl::Duration start_time = absl::Minutes(30);
    // Takes over the server's end of a new worker's socket.
    std::function<void(int socket, uint64_t serial, const std::shared_ptr<WorkerWatch>&)> serve;
  };

  // Starts one worker, and a thread that replaces any that end.
  explicit Supervisor(Options options);
  // Kills them. What they had leased stays queued.
  ~Supervisor();

  // Starts the others. Until one has shown that it can, they would only repeat its complaint.
  void StartAll() { all_ = true; }

  // How the last worker to end did so; empty if none has.
  std::string last_exit() const;
  // Whether that one could not start, and has said why.
  bool refused() const { return refused_; }
  // For how long every start has failed with no worker running, up to the latest failure. A worker
  // that was ready has started, however it ends.
  absl::Duration failing_for() const;

 private:
  struct Worker {
    pid_t pid = 0;
    absl::Time started = absl::InfinitePast();
    std::shared_ptr<WorkerWatch> watch;
    std::optional<WorkerEnding> stopped;  // Why the supervisor has killed it.
  };

  void Run();
  // Returns false if the worker has just failed to start.
  bool Tend(Worker& worker);
  void Enforce(Worker& worker) const;
  void Bury(Worker& worker);
  absl::Status Start(Worker& worker);
  void NoteExit(const std::string& how);
  // `failed`: a start has just failed. `running`: some worker is ready, or was until just now.
  void NoteStarts(bool failed, bool running);

  const Options options_;
  // These two belong to the thread.
  uint64_t serial_ = 0;
  int64_t memory_kills_ = 0;
  std::atomic<bool> all_ = false;
  std::atomic<bool> refused_ = false;
  absl::Notification stopping_;
  mutable absl::Mutex mu_;
  std::string last_exit_ ABSL_GUARDED_BY(mu_);
  std::optional<absl::Time> failing_since_ ABSL_GUARDED_BY(mu_);
  absl::Duration failing_for_ ABSL_GUARDED_BY(mu_);
  std::thread thread_;
};

}  // namespace probe
