#include "server/cluster/cluster_run.h"

#include "absl/time/clock.h"

namespace probe {

uint32_t ShownAs(const v1::SummaryQuestion::Numbers& numbers, uint32_t own) {
  if (numbers.shown().empty()) return own;
  const uint32_t known = std::min<uint32_t>(own, numbers.shown_size() - 1);
  return numbers.shown(static_cast<int>(known)) + (own - known);
}

absl::StatusOr<ClusterRun> ClusterRun::Find(FanOut& fan_out, const std::string& run,
                                            std::span<const uint32_t> ranks) {
  v1::RunInventoryQuestion question;
  question.set_run(run);
  question.mutable_ranks()->Assign(ranks.begin(), ranks.end());
  return Find(fan_out, question);
}

absl::StatusOr<ClusterRun> ClusterRun::Find(FanOut& fan_out,
                                            const v1::RunInventoryQuestion& question) {
  std::vector<absl::Status> absences(fan_out.peers().size());
  ClusterRun run;
  run.behind_.resize(fan_out.peers().size());
  const auto ask = [&](size_t server) -> absl::StatusOr<v1::RunInventory> {
    absl::StatusOr<v1::RunInventory> inventory = fan_out.Ask<v1::RunInventory>(server, question);
    if (inventory.ok()) {
      run.behind_[server] = absl::Now() - absl::FromUnixNanos(inventory->unix_nanoseconds());
    }
    if (!absl::IsNotFound(inventory.status())) return inventory;
    absences[server] = inventory.status();
    return v1::RunInventory();
  };
  ABSL_ASSIGN_OR_RETURN(run.inventories_,
                        fan_out.FromEach<v1::RunInventory>(fan_out.everyone(), ask));
  // Each server has taken a run's name for the latest job that it has, and may lack a later one.
  absl::Time latest = absl::InfinitePast();
  std::set<std::string_view> jobs;
  for (const size_t server : fan_out.everyone()) {
    if (!absences[server].ok()) continue;
    const v1::RunInventory& inventory = run.inventories_[server];
    jobs.insert(inventory.job_name());
    const absl::Time began =
        run.OwnTime(server, absl::FromUnixMicros(inventory.started_unix_micros()));
    if (began > latest) {
      latest = began;
      run.name_ = inventory.job_name();
    }
  }
  if (jobs.size() > 1 && run.name_ != question.run()) {
    v1::RunInventoryQuestion exact = question;
    exact.set_run(run.name_);
    return Find(fan_out, exact);
  }
  std::map<uint32_t, std::vector<Attempt>> by_rank;
  for (const size_t server : fan_out.everyone()) {
    if (!absences[server].ok() || run.inventories_[server].job_name() != run.name_) continue;
    run.holders_.push_back(server);
    for (v1::RunInventory::Attempt& held : *run.inventories_[server].mutable_attempts()) {
      const uint32_t rank = held.rank(), own = held.attempt();
      by_rank[rank].push_back({server, own, std::move(held)});
    }
    run.inventories_[server].clear_attempts();
  }
  // Server 0 has rank 0, and so most runs, among which it may find the name that was meant.
  if (run.holders_.empty()) return absences[0];
  for (auto& [rank, attempts] : by_rank) run.Number(std::move(attempts));
  return run;
}

void ClusterRun::Number(std::vector<Attempt> of_rank) {
  if (of_rank.front().server != of_rank.back().server) {
    // A server's own order stands, whatever the clocks of the hosts said.
    for (size_t i = 1; i < of_rank.size(); ++i) {
      if (of_rank[i].server != of_rank[i - 1].server) continue;
      of_rank[i].held.set_started_unix_seconds(std::max(
          of_rank[i].held.started_unix_seconds(), of_rank[i - 1].held.started_unix_seconds()));
    }
    std::ranges::stable_sort(of_rank, {},
                             [](const Attempt& each) { return each.held.started_unix_seconds(); });
    const uint32_t rank = of_rank[0].held.rank();
    uint32_t next = 0;
    for (Attempt& attempt : of_rank) {
      attempt.shown = next++;
      numbers_[{attempt.server, rank}].add_shown(attempt.shown);
    }
    for (const size_t server : holders_) {
      numbers_[{server, rank}].set_rank(rank);
      numbers_[{server, rank}].add_shown(next);
    }
  }
  std::ranges::move(of_rank, std::back_inserter(attempts_));
}

const ClusterRun::Attempt* ClusterRun::FindAttempt(uint32_t rank, uint32_t shown) const {
  const auto place = [](const Attempt& each) { return std::pair(each.held.rank(), each.shown); };
  const auto found = std::ranges::lower_bound(attempts_, std::pair(rank, shown), {}, place);
  return found != attempts_.end() && place(*found) == std::pair(rank, shown) ? &*found : nullptr;
}

uint32_t ClusterRun::Shown(size_t server, uint32_t rank, uint32_t own) const {
  const auto found = numbers_.find({server, rank});
  return found == numbers_.end() ? own : ShownAs(found->second, own);
}

void ClusterRun::AddNumbers(size_t server, v1::SummaryQuestion& question) const {
  for (const auto& [place, numbers] : numbers_) {
    if (place.first == server) *question.add_numbers() = numbers;
  }
}

std::set<uint64_t> ClusterRun::DueSteps() const {
  std::set<uint64_t> steps;
  for (const v1::RunInventory& inventory : inventories_) {
    for (const v1::RunInventory::Due& due : inventory.due()) steps.insert(due.step());
  }
  return steps;
}

}  // namespace probe
