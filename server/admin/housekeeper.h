// Looks after the store while the server runs: recovers from a full disk, deletes runs, finishes
// what a crash interrupted, and applies retention.
#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/admin/retention.h"

namespace probe {

// Thread-safe.
class Housekeeper {
 public:
  // `expired` is as for Retention.
  Housekeeper(Store store, const StoreLimits& limits, ExpiredRuns* expired = nullptr);
  ~Housekeeper();

  // Tidies about twice a second, on a thread of its own.
  void Start();
  // Cuts short whatever is being removed. It goes on at the next start.
  void Stop();

  // One round of its work. Nothing is removed while something runs in Undisturbed.
  absl::Status Tidy(absl::Time now);

  // As AdminService.DeleteRun. Returns the run's size.
  absl::StatusOr<uint64_t> Delete(const std::string& name, bool force);

  // Runs `read` while nothing is taken out of the store. Several may run at once.
  absl::Status Undisturbed(absl::FunctionRef<absl::Status()> read);

 private:
  // Runs `remove` with no other at work. FailedPrecondition if readers stay beyond `patience`.
  absl::Status Alone(absl::Duration patience, absl::FunctionRef<absl::Status()> remove);
  absl::Status DeleteRun(uint32_t run);
  absl::Status Remove(absl::Time now);
  void Run();

  const Store store_;
  const uint64_t bytes_;
  std::atomic<bool> stopping_ = false;
  absl::Mutex mu_;
  int readers_ ABSL_GUARDED_BY(mu_) = 0;
  bool removing_ ABSL_GUARDED_BY(mu_) = false;
  // These belong to whoever is in Alone.
  Retention retention_;
  bool freed_ = false;  // No removed chunk is left in a file.
  std::thread thread_;
};

}  // namespace probe
