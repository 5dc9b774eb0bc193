// ClusterSync is the background thread that keeps one server in step with the rest of its group.
// It runs about once a second.
#pragma once

#include <thread>

#include "absl/synchronization/notification.h"
#include "server/admin/retention.h"
#include "server/cluster/peers.h"

namespace probe {

// It learns which operators have failed elsewhere in the runs that are uploading here, for their
// ranks to be told, and deletes from every server the runs that retention has let go of here.
class ClusterSync {
 public:
  // The arguments must outlive this object.
  ClusterSync(Peers& peers, const StoreReader& reader, StoreWriter& writer,
              const Presence& presence, ExpiredRuns& expired)
      : peers_(peers),
        reader_(reader),
        writer_(writer),
        presence_(presence),
        expired_(expired),
        thread_([this] { Run(); }) {}
  ~ClusterSync() { stop_.Notify(); }

 private:
  void Run();
  absl::Status HearOfFailures(uint32_t run);
  // Returns whether the run is gone, and logs an error.
  absl::StatusOr<bool> Delete(const std::string& run, absl::Time unwritten_since,
                              std::string_view why);

  Peers& peers_;
  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
  ExpiredRuns& expired_;
  absl::Notification stop_;
  std::jthread thread_;
};

}  // namespace probe
