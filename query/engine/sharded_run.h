// A ShardedRun says which shard holds each attempt of one job. The shards are always asked, and the
// place is never computed, so a group can grow after a run has been stored.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "probe/v1/peers.pb.h"
#include "query/engine/fan_out.h"

namespace probe {

// Each shard numbers a rank's attempts from 0. If the rank is on several shards, users are shown
// one numbering, in order of starting time.
class ShardedRun {
 public:
  struct Attempt {
    size_t shard = 0;
    uint32_t shown = 0;
    v1::RunInventory::Attempt held;
  };
  struct Location {
    size_t shard = 0;
    uint32_t attempt = 0;  // The shard's own number.
  };

  // Each of these is NotFound if no shard has the run.
  static absl::StatusOr<ShardedRun> Find(const FanOut& fan_out,
                                         const v1::GetInventoryRequest& request);
  // Finds only the job's name and its holders.
  static absl::StatusOr<ShardedRun> FindHolders(const FanOut& fan_out, const std::string& run);
  // Also finds how the attempts of these ranks, or of all, are numbered. With one shard that takes
  // no list of them, so `attempts()` may be empty.
  static absl::StatusOr<ShardedRun> FindNumbered(const FanOut& fan_out, const std::string& run,
                                                 std::span<const uint32_t> ranks = {});
  // Also lists every attempt.
  static absl::StatusOr<ShardedRun> FindAttempts(const FanOut& fan_out, const std::string& run);

  // The job's name, "NAME@JOB". Later requests must use it, and not the name that was given.
  const std::string& name() const { return name_; }
  // The request with that name in it.
  template <typename Request>
  Request Addressed(Request request) const {
    request.set_run(name_);
    return request;
  }

  // The shards that have any of it, rising.
  const std::vector<size_t>& holders() const { return holders_; }
  // Whether one shard has it all, whose answer then needs no merging.
  bool whole() const { return holders_.size() == 1; }
  // The inventory of one of the holders, without its attempts.
  const v1::RunInventory& inventory(size_t shard) const { return inventories_[shard]; }
  // What this process's clock showed when that of `shard` showed `time`; a little later, if
  // anything.
  absl::Time OwnTime(size_t shard, absl::Time time) const { return time + behind_[shard]; }
  // The steps that any of the inventories lists as due.
  std::set<uint64_t> DueSteps() const;
  // Null unless the shard's inventory lists the step as due.
  const v1::DueStep* DueOn(size_t shard, uint64_t step) const;

  // By rank and the number that is shown.
  const std::vector<Attempt>& attempts() const { return attempts_; }
  // Nothing if the run is known to have no such attempt. If it is whole, its holder must be asked.
  std::optional<Location> Locate(uint32_t rank, uint32_t shown) const;

  // Whether any number that is shown may differ from the shard's own.
  bool renumbered() const { return !numbers_.empty(); }
  uint32_t Shown(size_t shard, uint32_t rank, uint32_t own) const;
  // What a shard needs to do the same.
  google::protobuf::RepeatedPtrField<v1::AttemptNumbers> NumbersOf(size_t shard) const;

  // What to ask the shards for, so as to get all that `filter` lets through.
  template <typename Filter>
  Filter Widened(Filter filter) const {
    if (renumbered()) filter.clear_attempts();
    return filter;
  }

 private:
  void Number(std::vector<Attempt> of_rank);

  std::string name_;
  std::vector<size_t> holders_;
  std::vector<v1::RunInventory> inventories_;
  std::vector<absl::Duration> behind_;  // Each shard's clock, against this process's.
  std::vector<Attempt> attempts_;
  std::map<std::pair<size_t, uint32_t>, v1::AttemptNumbers> numbers_;  // By shard and rank.
};

// The number that is shown for a shard's attempt `own` of that rank.
uint32_t ShownAs(const v1::AttemptNumbers& numbers, uint32_t own);

// The ordinal of the server that compares the ranks of a job. One server does so for all the jobs
// of a run, so that each tensor crosses the network once and what earlier steps showed is in one
// place. Nothing is stored with that server, so the choice may change.
size_t ComparerOf(std::string_view job, size_t servers);

// Has that server run the check on the steps that are due, and waits for it. Returns the job's
// name.
absl::StatusOr<std::string> CompareNow(const FanOut& fan_out, const std::string& run,
                                       v1::StepCheck check);

template <typename List>
void SortByAttempt(List& list) {
  std::sort(list.pointer_begin(), list.pointer_end(), [](const auto* a, const auto* b) {
    return std::pair(a->rank(), a->attempt()) < std::pair(b->rank(), b->attempt());
  });
}

}  // namespace probe
