// What a server of a group asks of the others on its own account, about once a second.
#pragma once

#include <thread>

#include "absl/synchronization/notification.h"
#include "server/admin/retention.h"
#include "server/peers/peers.h"

namespace probe {

// It learns which operators have failed elsewhere in the runs that are uploading here, for their
// ranks to be told, and deletes from every server the runs that retention has let go of here.
class Errands {
 public:
  // Borrows all five.
  Errands(Peers& peers, const StoreReader& reader, StoreWriter& writer, const Presence& presence,
          ExpiredRuns& expired)
      : peers_(peers),
        reader_(reader),
        writer_(writer),
        presence_(presence),
        expired_(expired),
        thread_([this] { Run(); }) {}
  ~Errands() { stop_.Notify(); }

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
