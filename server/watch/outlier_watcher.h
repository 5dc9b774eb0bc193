// OutlierWatcher is the background thread that compares the monitor's readings across ranks as
// steps arrive. It stores an alert for each outlier, and orders the captures that follow an alert.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/ingest/presence.h"
#include "server/store/writer.h"
#include "server/watch/step_outliers.h"

namespace probe {

// Thread-safe. Its own thread takes a step once every rank of the job has sent it, or it has waited
// a while for those that have not; the step is taken again if they do. What is due is in the store,
// so a restart loses only what earlier steps had shown of each tensor.
class OutlierWatcher {
 public:
  // The arguments must outlive this object.
  OutlierWatcher(const StoreReader& reader, StoreWriter& writer, const Presence& presence)
      : OutlierWatcher(std::make_unique<StoreWatchedRuns>(reader, writer, presence)) {}
  explicit OutlierWatcher(std::unique_ptr<WatchedRuns> runs)
      : runs_(std::move(runs)), thread_([this] { Watch(); }) {}
  ~OutlierWatcher();

  // Takes the run's steps that are due now, without waiting for ranks that are not connected.
  absl::Status CompareNow(const DueSteps::Run& run);

 private:
  using Run = DueSteps::Run;
  using Due = DueSteps::Step;
  struct History {
    RankOutlierRules rules;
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

  void Watch();
  absl::StatusOr<Progress> CompareAll();
  absl::StatusOr<Progress> CompareRun(const Run& run, bool patiently);
  static bool IsSettled(const Jobs& jobs, const Due& due, bool patiently);
  absl::Status CompareStep(const Run& run, WatchedRun& watched, const Jobs& jobs, const Due& due)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  JobState& StateOf(const Run& run, const std::string& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const std::unique_ptr<WatchedRuns> runs_;
  absl::Mutex mu_;
  std::map<std::pair<Run, std::string>, JobState> jobs_ ABSL_GUARDED_BY(mu_);
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace probe
