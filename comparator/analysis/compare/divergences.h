// Gathers the findings of a comparison, and counts repeats instead of listing them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "comparator/analysis/run_source.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

// What the calls themselves say of a difference between them.
struct CallEvidence {
  // Values that agree later on cannot clear it, because it is too small for them to show, or
  // because the call gave other results on the same inputs.
  bool solid = false;
  // By then the runs had made different calls, or calls on different shapes.
  bool after_unlike = false;
  // A later call agrees, and nothing had diverged by then.
  bool followed = false;
  // Its results were compared only by their statistics.
  bool by_statistics = false;
  // It is a real number that differs, in a call on the same shapes that are not all single numbers.
  bool setting = false;
};

struct CallFinding {
  std::string kind;
  v1::Divergence finding;
  CallEvidence evidence;
};

// Not thread-safe.
class Divergences {
 public:
  static constexpr size_t kMost = 1000;

  // Counts one more call of the kind `kind`, at that position of its step. Returns the kind's
  // finding, which lasts as long as this does, and whether this call is the earliest, so that the
  // caller should describe it. Beyond kMost kinds they are counted together.
  std::pair<v1::Divergence*, bool> Count(const std::string& kind, uint64_t step, uint64_t position);

  // For a finding that Count has returned.
  void SetEvidence(const v1::Divergence* finding, CallEvidence evidence) {
    evidence_[finding] = evidence;
  }
  // The call at that position agrees. Only for an object that holds one step.
  void NoteAgreement(uint32_t rank, uint64_t position) { agreed_until_[rank] = position; }

  // Puts a finding that is described already after all earlier ones, or counts it with its kind's.
  void Append(const std::string& kind, const v1::Divergence& finding);
  void CountUnlisted(const Divergences& other) {
    unlisted_.set_calls(unlisted_.calls() + other.unlisted_.calls());
  }
  bool Has(const std::string& kind) const { return entries_.contains(kind); }

  // Earliest first.
  std::vector<CallFinding> Ordered() const;

  // Adds them, earliest first.
  void Finish(v1::CompareSummary& summary) const;

 private:
  struct Entry {
    v1::Divergence finding;
    uint64_t position = 0;
    size_t number = 0;
  };

  absl::node_hash_map<std::string, Entry> entries_;
  absl::flat_hash_map<const v1::Divergence*, CallEvidence> evidence_;
  absl::flat_hash_map<uint32_t, uint64_t> agreed_until_;  // By rank.
  v1::Divergence unlisted_;
};

// Sets all that says which call it is, and where in the model and the source.
absl::Status Locate(const v1::Call& call, CallCursor& cursor, v1::Divergence& finding);

}  // namespace probe::compare
