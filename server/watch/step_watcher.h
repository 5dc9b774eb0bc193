// A StepWatcher is a background thread that runs one check across ranks on each step as it becomes
// due. It reaches runs only through the shards, so it works alike on a lone server and in a group.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "query/engine/sharded_run.h"

namespace probe {

// What a StepWatcher runs. What is due is in the stores, so a restart loses only what a check has
// learnt from earlier steps. Thread-safe.
class StepCheck {
 public:
  enum class Progress {
    kDone,
    kWaiting,  // A step is due, and lacks verdicts or ranks that are likely to come.
    kMore,     // More steps are due than were listed.
  };
  struct Turn {
    const FanOut& fan_out;
    const std::string& job;  // As "NAME@JOB".
    bool patiently;          // False when a user waits for the outcome.
    const absl::Notification& stop;
  };

  virtual ~StepCheck() = default;

  virtual v1::StepCheck kind() const = 0;
  // How often a lone server looks for steps that are due.
  virtual absl::Duration poll() const = 0;
  // Checks the job's steps that are due, in order, until one has to wait.
  virtual absl::StatusOr<Progress> CheckDueSteps(const Turn& turn) = 0;
  // Logs an error of the background thread.
  virtual void Report(const absl::Status& status) = 0;
};

// It covers the jobs for which ComparerOf chooses this server. Thread-safe.
class StepWatcher {
 public:
  // Gives a number that changes whenever a step becomes due, so that an idle server asks nothing.
  using Version = std::function<uint64_t()>;

  // `shards` and `check` must outlive this object. `version` is of this server's own store, and is
  // used only if there is no other shard.
  StepWatcher(const Shards& shards, Caller caller, StepCheck& check, Version version);
  ~StepWatcher() { stop_.Notify(); }

  // Checks the job's steps that are due now, and does not wait for ranks that may never send them.
  absl::Status CheckNow(const std::string& job);

 private:
  void Watch();
  absl::StatusOr<StepCheck::Progress> CheckAll();
  absl::StatusOr<StepCheck::Progress> Check(const std::string& job, bool patiently);

  const Shards& shards_;
  const Caller caller_;
  StepCheck& check_;
  const Version version_;
  absl::Notification stop_;
  std::jthread thread_;
};

// Tells a job from an earlier one of the same name, which was deleted. Older jobs sort first.
using JobKey = std::tuple<int64_t, uint32_t, std::string>;
JobKey KeyOf(const ShardedRun& run);

// Gives each shard the request that holds what a check has found of its ranks, and marks the step
// as compared wherever it was due. `marking` has any further fields of the requests that mark it.
template <typename Request>
absl::Status ConcludeStep(const FanOut& fan_out, const ShardedRun& run, uint64_t step,
                          std::map<size_t, Request> findings, const Request& marking = {}) {
  // The step must stay due until the findings are safe, and one shard's disk may outlast another's.
  if (!run.whole()) {
    for (auto& [shard, request] : std::exchange(findings, {})) {
      request.set_durable(true);
      ABSL_RETURN_IF_ERROR(
          fan_out.Ask<v1::Done>(shard, run.Addressed(std::move(request))).status());
    }
  }
  for (const size_t shard : run.holders()) {
    if (const v1::DueStep* due = run.DueOn(shard, step)) {
      findings[shard].MergeFrom(marking);
      *findings[shard].mutable_compared() = *due;
    }
  }
  for (auto& [shard, request] : findings) {
    ABSL_RETURN_IF_ERROR(fan_out.Ask<v1::Done>(shard, run.Addressed(std::move(request))).status());
  }
  return absl::OkStatus();
}

}  // namespace probe
