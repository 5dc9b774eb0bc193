// ClusterSync is the background thread that keeps one server in step with the rest of its group.
// It runs about once a second.
#pragma once

#include <thread>

#include "absl/synchronization/notification.h"
#include "query/engine/shards.h"
#include "server/admin/retention.h"

namespace probe {

// It deletes from every server the runs that retention has let go of here.
class ClusterSync {
 public:
  // The arguments must outlive this object.
  ClusterSync(const Shards& shards, const Caller& caller, Store store, ExpiredRuns& expired)
      : shards_(shards), caller_(caller), store_(store), expired_(expired), thread_([this] {
          Run();
        }) {}
  ~ClusterSync() { stop_.Notify(); }

 private:
  void Run();
  // Returns whether the run is gone, and logs an error.
  absl::StatusOr<bool> Delete(const std::string& run, absl::Time unwritten_since,
                              std::string_view why);

  const Shards& shards_;
  const Caller& caller_;
  const Store store_;
  ExpiredRuns& expired_;
  absl::Notification stop_;
  std::jthread thread_;
};

}  // namespace probe
