// Holds each rank's readings against its peers' as steps arrive, and orders captures after alerts.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/ingest/presence.h"
#include "server/monitor/peer_step.h"
#include "server/store/writer.h"

namespace probe {

// Thread-safe. Its own thread takes a step once every rank of the job has sent it, or it has waited
// a while for those that have not; the step is taken again if they do. What is due is in the store,
// so a restart loses only what earlier steps had shown of each tensor.
class PeerWatch {
 public:
  // Borrows all three.
  PeerWatch(const StoreReader& reader, StoreWriter& writer, const Presence& presence);
  ~PeerWatch();

  // Takes the run's steps that are due now, without waiting for ranks that are not connected.
  absl::Status CompareNow(uint32_t run);

  // How many steps of the run are due, up to 1000.
  absl::StatusOr<uint32_t> DueSteps(uint32_t run) const;

 private:
  struct Due {
    uint64_t step = 0;
    std::string mark;
  };
  struct History {
    PeerRules rules;
    std::optional<uint64_t> step;  // The last that they have taken in.
  };
  struct JobState {
    // Steps that a late rank makes due again must not disturb what the newest ones go by.
    History newest, repeated;
    std::optional<uint32_t> quiet_steps;  // Since the last alert, if there was one.
    absl::Time used;
  };
  // The attempts that were launched together, by a name that they share.
  using Jobs = std::map<std::string, std::vector<stored::Attempt>>;
  enum class Progress { kDone, kWaiting, kMore };

  void Run();
  absl::StatusOr<Progress> CompareAll();
  absl::StatusOr<std::vector<Due>> ListDue(uint32_t run) const;
  absl::StatusOr<Progress> CompareRun(uint32_t run, bool patiently);
  bool IsSettled(uint32_t run, const Jobs& jobs, const Due& due, bool patiently) const;
  absl::Status CompareStep(uint32_t run, const Jobs& jobs, const Due& due)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  JobState& StateOf(uint32_t run, const std::string& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status OrderCaptures(uint32_t run, const std::map<AttemptKey, v1::Control>& wishes);

  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
  absl::Mutex mu_;
  std::map<std::pair<uint32_t, std::string>, JobState> jobs_ ABSL_GUARDED_BY(mu_);
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace probe
