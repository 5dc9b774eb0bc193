#include "query/engine/fan_out.h"

#include <numeric>
#include <thread>

namespace probe {

FanOut::FanOut(const Shards& shards, Caller caller) : shards_(shards), caller_(std::move(caller)) {
  for (size_t shard = 0; shard < shards.size(); ++shard) guards_.emplace_back(*this, shard);
}

std::vector<size_t> FanOut::everyone() const {
  std::vector<size_t> ordinals(shards_.size());
  std::iota(ordinals.begin(), ordinals.end(), 0);
  return ordinals;
}

absl::Status FanOut::trouble() const {
  absl::MutexLock lock(mu_);
  return trouble_;
}

absl::Status FanOut::Guard::Answer(const Caller& caller, const Message& request,
                                   Reply<Message> reply) const {
  ABSL_RETURN_IF_ERROR(fan_out_.trouble());
  const Shards& shards = fan_out_.shards_;
  absl::Status status = shards[shard_].Answer(caller, request, reply);
  if (shard_ == shards.own() || !absl::IsUnavailable(status)) return status;
  status = absl::UnavailableError(
      absl::StrCat(shards.Name(shard_),
                   " may have part of the answer, and cannot be asked: ", status.message()));
  absl::MutexLock lock(fan_out_.mu_);
  fan_out_.trouble_.Update(status);
  return status;
}

absl::StatusOr<std::unique_ptr<RunSource>> FanOut::Guard::OpenSource(
    const Caller& caller, const std::string& run, const v1::Filter& filter) const {
  // This process's own shard is never out of reach, and may have a way of its own, as a dump has.
  return shard_ == fan_out_.shards_.own() ? fan_out_.shards_[shard_].OpenSource(caller, run, filter)
                                          : Queries::OpenSource(caller, run, filter);
}

absl::Status FanOut::AtOnce(size_t count, absl::FunctionRef<absl::Status(size_t)> work) const {
  std::vector<absl::Status> statuses(count);
  {
    std::vector<std::jthread> threads;
    for (size_t i = 1; i < count; ++i) threads.emplace_back([&, i] { statuses[i] = work(i); });
    if (count > 0) statuses[0] = work(0);
  }
  absl::Status first = trouble();
  for (const absl::Status& status : statuses) first.Update(status);
  return first;
}

}  // namespace probe
