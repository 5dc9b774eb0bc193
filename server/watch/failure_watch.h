// A FailureWatch is the background thread that tells of each new kind of failure in this server's
// store. It describes the failure and logs it; that lets the job's ranks hear of it with their next
// acknowledgement. It then passes it on to the other servers that hold a part of the job, and has
// one of them post it to the webhook.
#pragma once

#include <map>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "query/engine/shards.h"
#include "server/store/store.h"

namespace probe {

class FailureWatch {
 public:
  // The arguments must outlive this object.
  FailureWatch(const Shards& shards, const Caller& caller, Store store)
      : shards_(shards), caller_(caller), store_(store), thread_([this] { Run(); }) {}
  ~FailureWatch() { stop_.Notify(); }

 private:
  void Run();
  // Each of these two gets the notices of one job that wait for it.
  absl::Status Describe(const stored::Run& job, const std::vector<stored::Notice>& notices);
  absl::Status Share(const stored::Run& job, const std::vector<stored::Notice>& notices);
  // Whether calls of earlier steps are pending, which may yet turn out to be the first failure.
  bool AwaitsEarlierSteps(uint32_t run, const std::vector<stored::Notice>& notices);
  absl::StatusOr<v1::GetSummaryResponse> Summarise(const stored::Run& job) const;

  const Shards& shards_;
  const Caller& caller_;
  const Store store_;
  std::map<uint32_t, absl::Time> waiting_since_;  // By run. It belongs to the thread.
  absl::Notification stop_;
  std::jthread thread_;
};

}  // namespace probe
