// Notices is the store's list of the kinds of failure in each job, and of who has been told of
// them. Because it is stored, a restart of the server neither loses a message nor repeats one.
#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/store/database.h"
#include "server/store/deleted_runs.h"
#include "stored.pb.h"

namespace probe {

// Thread-safe. The arguments must outlive this object.
class Notices {
 public:
  Notices(Database& database, DeletedRuns& deleted) : database_(database), deleted_(deleted) {}

  // Writes `batch`, together with a new notice for each of these failures of the runs that has
  // none. Each failure needs only its operator, its cause and its step.
  using Found = std::vector<std::pair<uint32_t, v1::Failure>>;
  absl::Status WriteWith(Database::Batch& batch, const Found& failures) ABSL_LOCKS_EXCLUDED(mu_);

  // Changes the notice of the failure's kind. If there is none, `change` gets an empty one, which
  // is kept only if `change` gives it a failure.
  absl::Status Update(uint32_t run, const v1::Failure& failure,
                      absl::FunctionRef<void(stored::Notice&)> change) ABSL_LOCKS_EXCLUDED(mu_);

  absl::StatusOr<std::vector<stored::Notice>> OfRun(uint32_t run) const;
  // The notices of all runs that `wanted` chooses, by run.
  using ByRun = std::map<uint32_t, std::vector<stored::Notice>>;
  absl::StatusOr<ByRun> Select(absl::FunctionRef<bool(const stored::Notice&)> wanted) const;

  // Changes whenever a notice does, so that an idle server reads nothing.
  uint64_t version() const { return version_; }

 private:
  Database& database_;
  DeletedRuns& deleted_;
  absl::Mutex mu_;  // Held from reading a notice to writing it.
  std::atomic<uint64_t> version_ = 1;
};

}  // namespace probe
