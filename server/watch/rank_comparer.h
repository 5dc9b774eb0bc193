// Compares the ranks of each step that has had something new, and revises the verdicts of its
// collectives and of its updates of weights.
#pragma once

#include <map>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/watch/due_steps.h"

namespace probe {

// Thread-safe. Its own thread takes a step once its calls are judged, and the ranks that are still
// connected have gone on from it or fallen quiet. What is due is in the store, so a restart loses
// only what earlier steps had shown about which weights are replicas.
class RankComparer {
 public:
  // Borrows `steps`.
  explicit RankComparer(DueSteps& steps) : steps_(steps), thread_([this] { Watch(); }) {}
  ~RankComparer();

  // Takes the run's steps that are due now, as far as their calls are judged.
  absl::Status CompareNow(const DueSteps::Run& run);

 private:
  using Run = DueSteps::Run;
  using Due = DueSteps::Step;
  struct RunState {
    RankCheck check;
    Due waiting;  // On which the ranks still are.
    absl::Time quiet_since;
    absl::Duration last_took;
  };

  void Watch();
  // These two return whether they got to the end.
  absl::StatusOr<bool> CompareAll();
  absl::StatusOr<bool> CompareSteps(const Run& run, const std::vector<Due>& steps, bool patiently);
  absl::StatusOr<bool> IsSettled(const Run& run, const Due& due, RunState& state) const;

  DueSteps& steps_;
  absl::Mutex mu_;
  std::map<Run, RunState> runs_ ABSL_GUARDED_BY(mu_);
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace probe
