// JobNames stands in front of a server's queries. It refuses a request for what can be no run's
// name, and it can pin each run's name to one job, so that the requests of one command never mix
// two jobs.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "query/queries.h"

namespace probe {

class JobNames final : public Queries {
 public:
  // With `pins`, a run's name keeps meaning the job that it meant when it was first used.
  JobNames(std::shared_ptr<const Queries> server, bool pins)
      : server_(std::move(server)), pins_(pins) {}

  absl::Status Answer(const Caller& caller, const Message& request,
                      Reply<Message> reply) const override;

 private:
  absl::StatusOr<v1::FindJobResponse> PinnedJob(Caller caller, const std::string& run) const;

  const std::shared_ptr<const Queries> server_;
  const bool pins_;
  mutable absl::Mutex mu_;
  // By the name that was given. In place of the server's clock, each has its lead over this one.
  mutable std::map<std::string, v1::FindJobResponse> jobs_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
