// Shards is the list of the places where a query engine looks for runs: the stores of the servers
// of a group, one store, or one dump. A shard is a Queries that answers the requests of
// ShardService.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "query/engine/ticket_times.h"
#include "query/queries.h"

namespace probe {

// Shards are known by their ordinals. Thread-safe. The shards must outlive this object.
class Shards {
 public:
  struct Member {
    const Queries* shard = nullptr;
    std::string address;  // Of its server, as in --peers.
  };

  // `own` is the ordinal of the shard that is in this process.
  Shards(std::vector<Member> members, size_t own) : members_(std::move(members)), own_(own) {}
  explicit Shards(const Queries& only) : Shards({{&only}}, 0) {}

  size_t size() const { return members_.size(); }
  size_t own() const { return own_; }
  const Queries& operator[](size_t ordinal) const { return *members_[ordinal].shard; }
  const std::string& address(size_t ordinal) const { return members_[ordinal].address; }

  // Such as "server 1 of 3 (probe-1:59208)".
  std::string Name(size_t ordinal) const {
    return absl::StrCat("server ", ordinal, " of ", size(), " (", address(ordinal), ")");
  }
  // "on " and that name, and then `separator`, to begin a message. Empty if there is one shard.
  std::string Where(size_t ordinal, std::string_view separator) const {
    return size() == 1 ? "" : absl::StrCat("on ", Name(ordinal), separator);
  }

  TicketClock& ticket_clock() const { return ticket_clock_; }

 private:
  const std::vector<Member> members_;
  const size_t own_;
  mutable TicketClock ticket_clock_;
};

}  // namespace probe
