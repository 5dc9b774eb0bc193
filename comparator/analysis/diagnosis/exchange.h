// One rank's part in a collective or a message, whichever operator or API it was recorded as.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {

struct Exchange {
  enum class Kind {
    kBarrier,
    kAllReduce,
    kReduce,
    kBroadcast,
    kAllGather,
    kGather,
    kScatter,
    kReduceScatter,
    kAllToAll,
    kSend,
    kReceive,
  };

  // The same for all parts of one exchange in one step of a job. Empty if they cannot be told.
  std::string key;
  Kind kind = Kind::kBarrier;
  // In the group's order; of a message, its sender and its receiver.
  std::shared_ptr<const std::vector<uint32_t>> ranks;
  bool ranks_guessed = false;  // The record names no group, so it is taken to be the dump's ranks.
  std::optional<uint32_t> root;
  std::string reduction;  // "SUM"; empty if there is none, or it is not known.
  // Each input goes with the output at its position, as if in a call of their own.
  bool coalesced = false;
  // Positions in the call's tensors. `buffers` are the outputs as they were before the call, and
  // `outputs` is empty unless it completed.
  std::vector<uint32_t> inputs, buffers, outputs;
  std::vector<int64_t> splits;  // How many rows of its one input go to each rank; empty if equal.

  bool message() const { return kind >= Kind::kSend; }
  bool reduces() const {
    return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
  }
  // "all-reduce".
  std::string_view Word() const;
};

// Reads the exchanges of one step of one rank. Give it the calls in order.
class ExchangeReader {
 public:
  ExchangeReader(const Job& job, uint32_t rank) : job_(job), rank_(rank) {}

  // Mostly none or one. An API that has an operator inside it has none.
  std::vector<Exchange> Read(const v1::Call& call);

 private:
  using Ranks = std::shared_ptr<const std::vector<uint32_t>>;

  // Returns the group's name.
  std::string SetGroup(const v1::Call& call, const v1::Value* group, Exchange& exchange);
  void NumberMessage(const std::string& group, std::optional<uint32_t> peer, int64_t tag,
                     std::optional<uint32_t> sequence, Exchange& exchange);
  std::vector<Exchange> ReadBatch(const v1::Call& call);

  const Job& job_;
  const uint32_t rank_;
  absl::flat_hash_map<std::string, Ranks> groups_;
  absl::flat_hash_map<std::string, uint32_t> counts_;
  // Channels on which a message went unrecorded, so that the later ones cannot be numbered.
  absl::flat_hash_set<std::string> broken_;
};

}  // namespace probe
