// The QueryEngine answers every request of a user, by asking the shards that hold the run and
// merging what they say. Each analysis and each merge is written once: a lone server has an engine
// with one shard, a server of a group has one with a shard for each server, and the `probe` command
// makes one with a dump as its shard.
#pragma once

#include <memory>
#include <string>

#include "query/engine/shards.h"
#include "query/queries.h"

namespace probe {

// It takes the requests of EngineServices, whose proto files state the contract. If a shard cannot
// be reached the answer is Aborted, since Unavailable would say that this server was out of reach.
class QueryEngine final : public Queries {
 public:
  // `shards` must outlive this object.
  explicit QueryEngine(const Shards& shards) : shards_(shards) {}

  absl::Status Answer(const Caller& caller, const Message& request,
                      Reply<Message> reply) const override;
  absl::StatusOr<std::unique_ptr<RunSource>> OpenSource(const Caller& caller,
                                                        const std::string& run,
                                                        const v1::Filter& filter) const override;

 private:
  const Shards& shards_;
};

}  // namespace probe
