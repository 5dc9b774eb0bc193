#include "query/engine/sharded_run.h"

#include "absl/time/clock.h"
#include "common/base/digest.h"

namespace probe {
namespace {

// Every query begins with the inventory, which takes little work, so a hung server is soon named.
constexpr absl::Duration kInventoryLimit = absl::Seconds(30);

}  // namespace

uint32_t ShownAs(const v1::AttemptNumbers& numbers, uint32_t own) {
  if (numbers.shown().empty()) return own;
  const uint32_t known = std::min<uint32_t>(own, numbers.shown_size() - 1);
  return numbers.shown(static_cast<int>(known)) + (own - known);
}

absl::StatusOr<ShardedRun> ShardedRun::FindHolders(const FanOut& fan_out, const std::string& run) {
  v1::GetInventoryRequest request;
  request.set_run(run);
  return Find(fan_out, request);
}

absl::StatusOr<ShardedRun> ShardedRun::FindNumbered(const FanOut& fan_out, const std::string& run,
                                                    std::span<const uint32_t> ranks) {
  v1::GetInventoryRequest request;
  request.set_run(run);
  request.set_with_attempts(fan_out.shards().size() > 1);
  request.mutable_ranks()->Assign(ranks.begin(), ranks.end());
  return Find(fan_out, request);
}

absl::StatusOr<ShardedRun> ShardedRun::FindAttempts(const FanOut& fan_out, const std::string& run) {
  v1::GetInventoryRequest request;
  request.set_run(run);
  request.set_with_attempts(true);
  return Find(fan_out, request);
}

absl::StatusOr<ShardedRun> ShardedRun::Find(const FanOut& fan_out,
                                            const v1::GetInventoryRequest& request) {
  const std::vector<size_t> everyone = fan_out.everyone();
  std::vector<absl::Status> absences(everyone.size());
  ShardedRun run;
  run.behind_.resize(everyone.size());
  Caller caller = fan_out.caller();
  caller.limit = kInventoryLimit;
  const auto ask = [&](size_t shard) -> absl::StatusOr<v1::RunInventory> {
    auto inventory = fan_out[shard].Ask<v1::RunInventory>(caller, request);
    if (inventory.ok() && shard != fan_out.shards().own()) {
      run.behind_[shard] = absl::Now() - absl::FromUnixNanos(inventory->unix_nanoseconds());
    }
    if (!absl::IsNotFound(inventory.status())) return inventory;
    absences[shard] = inventory.status();
    return v1::RunInventory();
  };
  ABSL_ASSIGN_OR_RETURN(run.inventories_, fan_out.FromEach<v1::RunInventory>(everyone, ask));

  // Each shard has taken a run's name for the latest job that it has, and may lack a later one.
  absl::Time latest = absl::InfinitePast();
  std::set<std::string_view> jobs;
  for (const size_t shard : everyone) {
    if (!absences[shard].ok()) continue;
    const v1::RunInventory& inventory = run.inventories_[shard];
    jobs.insert(inventory.job_name());
    const absl::Time began =
        run.OwnTime(shard, absl::FromUnixMicros(inventory.started_unix_micros()));
    if (began > latest) {
      latest = began;
      run.name_ = inventory.job_name();
    }
  }
  if (jobs.size() > 1 && run.name_ != request.run()) return Find(fan_out, run.Addressed(request));

  std::map<uint32_t, std::vector<Attempt>> by_rank;
  for (const size_t shard : everyone) {
    v1::RunInventory& inventory = run.inventories_[shard];
    if (!absences[shard].ok() || inventory.job_name() != run.name_) continue;
    run.holders_.push_back(shard);
    for (v1::RunInventory::Attempt& held : *inventory.mutable_attempts()) {
      const uint32_t rank = held.rank(), own = held.attempt();
      by_rank[rank].push_back({shard, own, std::move(held)});
    }
    inventory.clear_attempts();
  }
  // Shard 0 has rank 0, and so most runs, among which it may find the name that was meant.
  if (run.holders_.empty()) return absences[0];
  for (auto& [rank, attempts] : by_rank) run.Number(std::move(attempts));
  return run;
}

void ShardedRun::Number(std::vector<Attempt> of_rank) {
  if (of_rank.front().shard != of_rank.back().shard) {
    // A shard's own order stands, whatever the clocks of the hosts said.
    for (size_t i = 1; i < of_rank.size(); ++i) {
      if (of_rank[i].shard != of_rank[i - 1].shard) continue;
      of_rank[i].held.set_started_unix_seconds(std::max(
          of_rank[i].held.started_unix_seconds(), of_rank[i - 1].held.started_unix_seconds()));
    }
    std::ranges::stable_sort(of_rank, {},
                             [](const Attempt& each) { return each.held.started_unix_seconds(); });
    const uint32_t rank = of_rank[0].held.rank();
    uint32_t next = 0;
    for (Attempt& attempt : of_rank) {
      attempt.shown = next++;
      numbers_[{attempt.shard, rank}].add_shown(attempt.shown);
    }
    for (const size_t shard : holders_) {
      numbers_[{shard, rank}].set_rank(rank);
      numbers_[{shard, rank}].add_shown(next);
    }
  }
  std::ranges::move(of_rank, std::back_inserter(attempts_));
}

std::optional<ShardedRun::Location> ShardedRun::Locate(uint32_t rank, uint32_t shown) const {
  if (whole()) return Location{holders_[0], shown};
  const auto id = [](const Attempt& each) { return std::pair(each.held.rank(), each.shown); };
  const auto found = std::ranges::lower_bound(attempts_, std::pair(rank, shown), {}, id);
  if (found == attempts_.end() || id(*found) != std::pair(rank, shown)) return std::nullopt;
  return Location{found->shard, found->held.attempt()};
}

uint32_t ShardedRun::Shown(size_t shard, uint32_t rank, uint32_t own) const {
  const auto found = numbers_.find({shard, rank});
  return found == numbers_.end() ? own : ShownAs(found->second, own);
}

google::protobuf::RepeatedPtrField<v1::AttemptNumbers> ShardedRun::NumbersOf(size_t shard) const {
  google::protobuf::RepeatedPtrField<v1::AttemptNumbers> all;
  for (const auto& [key, numbers] : numbers_) {
    if (key.first == shard) *all.Add() = numbers;
  }
  return all;
}

std::set<uint64_t> ShardedRun::DueSteps() const {
  std::set<uint64_t> steps;
  for (const size_t shard : holders_) {
    for (const v1::DueStep& due : inventories_[shard].due()) steps.insert(due.step());
  }
  return steps;
}

const v1::DueStep* ShardedRun::DueOn(size_t shard, uint64_t step) const {
  const auto& due = inventories_[shard].due();
  const auto found = std::ranges::lower_bound(due, step, {}, &v1::DueStep::step);
  return found != due.end() && found->step() == step ? &*found : nullptr;
}

size_t ComparerOf(std::string_view job, size_t servers) {
  const Digest digest = DigestOf(job.substr(0, job.rfind('@')));
  return (static_cast<uint8_t>(digest[0]) * 256U + static_cast<uint8_t>(digest[1])) % servers;
}

absl::StatusOr<std::string> CompareNow(const FanOut& fan_out, const std::string& run,
                                       v1::StepCheck check) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun job, ShardedRun::FindHolders(fan_out, run));
  v1::CompareNowRequest request;
  request.set_run(job.name());
  request.set_check(check);
  const size_t comparer = ComparerOf(job.name(), fan_out.shards().size());
  ABSL_RETURN_IF_ERROR(fan_out.Ask<v1::Done>(comparer, request).status());
  return job.name();
}

}  // namespace probe
