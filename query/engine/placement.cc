// Chooses the server that takes a stream from a file: a spool, a shared folder or an import. The
// rest of an attempt must go where its beginning is, since it names the tensors that are there. A
// new attempt goes where its client would send it.
#include "query/engine/handlers.h"
#include "query/engine/sharded_run.h"

namespace probe::engine {
namespace {

// The shard that has what comes before the stream, if any has.
std::optional<size_t> NeededShard(const ShardedRun& run, const v1::PlaceRequest& request) {
  for (const ShardedRun::Attempt& attempt : run.attempts()) {
    if (attempt.held.has_token()) return attempt.shard;
  }
  // Only the shard that has the rank's other attempts can tell whether this is the next.
  if (request.has_attempt() && !run.attempts().empty()) return run.attempts().back().shard;
  return std::nullopt;
}

absl::StatusOr<v1::PlaceResponse> Place(const FanOut& fan_out, const v1::PlaceRequest& request) {
  const Shards& shards = fan_out.shards();
  v1::GetInventoryRequest where;
  where.set_run(request.run());
  where.set_with_attempts(true);
  where.add_ranks(request.rank());
  where.set_token(request.token());
  const absl::StatusOr<ShardedRun> run = ShardedRun::Find(fan_out, where);
  if (!absl::IsNotFound(run.status())) ABSL_RETURN_IF_ERROR(run.status());
  const std::optional<size_t> needed = run.ok() ? NeededShard(*run, request) : std::nullopt;
  const size_t shard = needed.value_or(request.rank() % shards.size());
  v1::PlaceResponse response;
  if (shard != shards.own()) response.set_address(shards.address(shard));
  response.set_needed(needed.has_value());
  return response;
}

}  // namespace

void AddPlacement(Table& table) { table.Add(Place); }

}  // namespace probe::engine
