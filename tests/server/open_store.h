// A store with all that the server puts around it but gRPC and the workers, and a rank to fill it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "query/engine/query_engine.h"
#include "server/admin/housekeeper.h"
#include "server/ingest/upload.h"
#include "server/replay/scheduler.h"
#include "server/shard/store_shard.h"

namespace probe {

// The housekeeper works only when the test calls it.
struct OpenStore {
  OpenStore(std::unique_ptr<Database> opened, const StoreLimits& limits);
  explicit OpenStore(const std::string& folder, const StoreLimits& limits = {})
      : OpenStore(Database::Open(folder).value(), limits) {}

  // Gives each queued call the verdict that its operator is named for: "fail", "warn" or "pass".
  // As a worker does, it skips a call whose tensor cannot be read.
  void Judge();
  // The call's one tensor.
  absl::StatusOr<std::string> Tensor(const CallKey& key) const;
  // The kinds of damage that a check finds.
  std::vector<std::string> Damage() const;
  std::vector<std::string> Runs() const;

  Store parts() { return {*database, reader, *writer, presence}; }
  StoreShard::Parts ShardParts() {
    return {parts(), scheduler, housekeeper, [] { return std::string(); }};
  }

  const std::unique_ptr<Database> database;
  StoreReader reader{*database, [this](const DamagedChunk& chunk) { writer->NoteDamage(chunk); }};
  const std::unique_ptr<StoreWriter> writer;
  Presence presence;
  Scheduler scheduler{reader, *writer, {}};
  Housekeeper housekeeper;
  const Destination destination{parts(), [] {}};
  // An engine over this store alone. Nothing compares its ranks.
  const StoreShard shard{ShardParts()};
  const Shards shards{shard};
  const QueryEngine engine{shards};
};

// The same for the same seed, and unlike any other's.
std::string NoiseOf(uint64_t seed, size_t size);

// One attempt's stream, from a client that sends each chunk once.
class TestRank {
 public:
  TestRank(OpenStore& store, const std::string& run, uint32_t rank = 0, bool forgets = true);

  // Also after a refusal, or to another store. What was refused is not repeated.
  absl::Status Connect(OpenStore& store);
  void Disconnect() { upload_.reset(); }

  // Sends a call with one tensor, or with none, and returns its key.
  absl::StatusOr<CallKey> Send(const std::string& op, const std::string& tensor, uint64_t step = 0);
  // Returns the last sequence number that is durable.
  absl::StatusOr<uint64_t> Acknowledge();
  // Says goodbye, and disconnects.
  void Finish();

  // Makes the calls that follow collectives.
  void Communicate() { communicates_ = true; }
  int times_told_to_forget() const { return times_told_to_forget_; }

 private:
  v1::Hello hello_;
  AttemptKey key_;
  std::unique_ptr<Upload> upload_;
  std::map<std::string, uint32_t> names_;
  std::set<std::string> sent_;
  std::map<uint64_t, uint64_t> sequences_ = {{0, 0}};  // By position.
  uint64_t position_ = 0;
  uint64_t sequence_ = 0;
  int times_told_to_forget_ = 0;
  bool communicates_ = false;
};

}  // namespace probe
