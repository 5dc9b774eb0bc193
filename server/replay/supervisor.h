// Keeps the local replay workers running.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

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
    // Takes over the server's end of a new worker's socket.
    std::function<void(int socket)> serve;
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

 private:
  struct Worker {
    pid_t pid = 0;
    absl::Time started = absl::InfinitePast();
  };

  void Run();
  void Tend(Worker& worker);
  absl::Status Start(Worker& worker);
  void NoteExit(const std::string& how);

  const Options options_;
  std::atomic<bool> all_ = false;
  std::atomic<bool> refused_ = false;
  absl::Notification stopping_;
  mutable absl::Mutex mu_;
  std::string last_exit_ ABSL_GUARDED_BY(mu_);
  std::thread thread_;
};

}  // namespace probe
