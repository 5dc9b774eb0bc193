// Finds weights that should be the same on several ranks, and are not.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "comparator/analysis/diagnosis/exchange.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

// The weights that one rank updated, or used, in one step. Give it the calls in order.
class WeightLog {
 public:
  void Add(const v1::Call& call, const std::vector<Exchange>& exchanges);

 private:
  friend class ReplicaWatch;

  // Enough of one or more tensors to tell whether another rank has the same.
  struct Mark {
    uint64_t rough = 0;  // 0: there is no tensor, or it was not read.
    uint64_t exact = 0;  // 0: its bytes and checksum were not taken.
    double sum = 0, slack = 0;
    bool varied = false;  // Its elements are not all one number, so being equal is no accident.

    void Add(const v1::Tensor& tensor);
    bool Matches(const Mark& other) const;
  };

  struct Sighting {
    uint64_t key = 0;  // The same for the same weight on another rank, or in another step.
    uint64_t sequence = 0;
    uint32_t tensor = 0;
    bool in_optimizer = false;
    bool sampled = false;  // It is a window of the weight, at the end of the step.
    Mark before, after;
    Mark update;  // The call's other tensors of that size.
  };

  void AddUpdate(const v1::Call& call, uint32_t before, uint32_t after);
  // Returns false unless `sharding` says that the weight has replicas. `identity` tells the weight
  // from the others of those ranks.
  bool AddDeclared(std::string_view sharding, uint64_t identity, const Sighting& sighting);
  void AddSample(const v1::Call& call);
  // Whether the rank exchanged what neither data nor its gradients explain.
  bool SplitsModel() const;

  // Of the weights whose shardings name their replicas. A key stands for one weight on those ranks.
  std::vector<Sighting> declared_;
  absl::flat_hash_map<std::string, std::string> replica_sets_;  // By the text of a sharding.
  std::vector<Sighting> updates_;                               // Of the other weights.
  absl::flat_hash_map<uint64_t, Sighting> parameters_;          // Of a dump's modules.
  absl::flat_hash_set<uint64_t> shapes_;                        // Of those.
  absl::flat_hash_set<uint64_t> reduced_shapes_;
  bool reduces_ = false;
  bool passes_activations_ = false;
  bool after_backward_ = false;
};

// Use one for a job, and give it the steps in order. docs/diagnosis.md explains the rule.
class ReplicaWatch {
 public:
  struct Drift {
    uint32_t tensor = 0;  // Of the call.
    // The reason of a finding is to follow a description of the tensor. A sample may also pass.
    v1::Verdict verdict;
  };
  // By rank and sequence.
  using Drifts = std::map<uint32_t, std::map<uint64_t, Drift>>;

  Drifts Compare(uint64_t step, const std::map<uint32_t, WeightLog>& logs);
  uint64_t compared() const { return compared_; }

 private:
  struct Copy;
  // Sets of two ranks or more.
  using Sets = std::vector<std::vector<uint32_t>>;
  struct Proof {
    uint64_t first_step = 0, step = 0;
    Sets latest, earlier;  // A step may be compared again, when more of it has come.
  };

  // Reports those of a set of replicas that are not with its greatest part.
  static void RequireSame(const std::vector<const Copy*>& replicas, std::string_view evidence,
                          Drifts& drifts);
  void CompareDeclared(const std::map<uint32_t, WeightLog>& logs, Drifts& drifts);
  void CompareCopies(uint64_t step, const std::vector<Copy>& copies, Proof& proof, Drifts& drifts);

  absl::flat_hash_map<uint64_t, Proof> proofs_;
  uint64_t compared_ = 0;
};

}  // namespace probe
