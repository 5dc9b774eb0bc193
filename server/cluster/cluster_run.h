// A ClusterRun says which server holds each attempt of one run. The servers are always asked, and
// the place is never computed, so a group can grow after a run has been stored.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/cluster/fan_out.h"

namespace probe {

// Each server numbers a rank's attempts from 0. If the rank is on several, readers are shown one
// numbering, in order of starting time.
class ClusterRun {
 public:
  struct Attempt {
    size_t server = 0;
    uint32_t shown = 0;
    v1::RunInventory::Attempt held;
  };

  // NotFound if no server has the run.
  static absl::StatusOr<ClusterRun> Find(FanOut& fan_out, const v1::RunInventoryQuestion& question);
  // With the attempts of these ranks, or of all.
  static absl::StatusOr<ClusterRun> Find(FanOut& fan_out, const std::string& run,
                                         std::span<const uint32_t> ranks = {});

  // The job's name, "NAME@JOB". Later questions must use it, and not the name that was given.
  const std::string& name() const { return name_; }
  // The request with that name in it.
  template <typename Request>
  Request Addressed(Request request) const {
    request.set_run(name_);
    return request;
  }
  // The servers that have any of it, rising.
  const std::vector<size_t>& holders() const { return holders_; }
  // Of one of those, without its attempts.
  const v1::RunInventory& inventory(size_t server) const { return inventories_[server]; }
  // What this server's clock showed when that of `server` showed `time`; a little later, if
  // anything.
  absl::Time OwnTime(size_t server, absl::Time time) const { return time + behind_[server]; }
  // Those of the inventories.
  std::set<uint64_t> DueSteps() const;
  // By rank and the number that is shown.
  const std::vector<Attempt>& attempts() const { return attempts_; }
  // Null if there is none.
  const Attempt* FindAttempt(uint32_t rank, uint32_t shown) const;

  // Whether any number that is shown may differ from the server's own.
  bool renumbered() const { return !numbers_.empty(); }
  uint32_t Shown(size_t server, uint32_t rank, uint32_t own) const;
  void AddNumbers(size_t server, v1::SummaryQuestion& question) const;
  // What to ask the servers for, so as to get all that `filter` lets through.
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
  std::vector<absl::Duration> behind_;  // Each server's clock, against this one's.
  std::vector<Attempt> attempts_;
  // By server and rank.
  std::map<std::pair<size_t, uint32_t>, v1::SummaryQuestion::Numbers> numbers_;
};

// The number that is shown for a server's attempt `own` of that rank.
uint32_t ShownAs(const v1::SummaryQuestion::Numbers& numbers, uint32_t own);

template <typename List>
void SortByAttempt(List& list) {
  std::sort(list.pointer_begin(), list.pointer_end(), [](const auto* a, const auto* b) {
    return std::pair(a->rank(), a->attempt()) < std::pair(b->rank(), b->attempt());
  });
}

}  // namespace probe
