// A StoreShard answers the requests of ShardService, and those for a backup or a check of the
// store, from this server's own store. proto/probe/v1/peers.proto states the contract.
#pragma once

#include <functional>
#include <string>

#include "probe/v1/peers.pb.h"
#include "query/engine/ticket_times.h"
#include "query/queries.h"
#include "server/admin/housekeeper.h"
#include "server/replay/scheduler.h"
#include "server/shard/last_pass_cache.h"
#include "server/store/store.h"

namespace probe {

// If a run is deleted while it is being read, the answer is NotFound, so that a part of an answer
// never passes for the whole.
class StoreShard final : public Queries {
 public:
  // What these refer to must outlive the shard.
  struct Parts {
    Store store;
    Scheduler& scheduler;
    Housekeeper& housekeeper;
    // Says why calls are not being judged. It gives "" while the workers are well.
    std::function<std::string()> worker_problem;
    // Reads the server's config file again.
    std::function<absl::StatusOr<ReplaySettings>()> reload_settings;
    // Runs a check on the steps of a job that are due.
    std::function<absl::Status(const v1::CompareNowRequest&)> compare_now;
  };

  explicit StoreShard(Parts parts) : parts_(std::move(parts)) {}

  absl::Status Answer(const Caller& caller, const Message& request,
                      Reply<Message> reply) const override;

 private:
  const Parts parts_;
  mutable TicketTimes tickets_;
  mutable LastPassCache last_passes_;
};

}  // namespace probe
