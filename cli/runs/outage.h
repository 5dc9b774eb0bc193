// Lets a command that follows a job outlast a restart of the server.
#pragma once

#include <optional>

#include "absl/time/clock.h"
#include "cli/runs/connection.h"
#include "cli/terminal/output.h"

namespace probe {

class Outage {
 public:
  // Borrows `server`.
  explicit Outage(const Connection& server) : server_(server) {}

  // Takes the outcome of each round of questions. True if the server, having answered before, is
  // away and is still worth waiting for.
  bool Lasts(const absl::Status& status) {
    constexpr absl::Duration kLongest = absl::Minutes(5);
    // A server of a group gives Aborted while another is away.
    if (!absl::IsUnavailable(status) && !absl::IsAborted(status) && !absl::IsCancelled(status)) {
      answered_ = true;
      since_.reset();
      return false;
    }
    if (!answered_) return false;
    if (!since_) {
      since_ = absl::Now();
      Note(status.message(), "; waiting up to 5 minutes for it to come back");
    }
    grpc::experimental::ChannelResetConnectionBackoff(server_.channel().get());
    return absl::Now() - *since_ < kLongest;
  }

 private:
  const Connection& server_;
  bool answered_ = false;
  std::optional<absl::Time> since_;
};

}  // namespace probe
