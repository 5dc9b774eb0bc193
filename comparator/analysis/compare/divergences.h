// Gathers the findings of a comparison, and counts repeats instead of listing them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "comparator/analysis/run_source.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

// Not thread-safe.
class Divergences {
 public:
  static constexpr size_t kMost = 1000;

  // Counts one more call of the kind `kind`, at that position of its step. Returns the kind's
  // finding, which lasts as long as this does, and whether this call is the earliest, so that the
  // caller should describe it. Beyond kMost kinds they are counted together.
  std::pair<v1::Divergence*, bool> Count(const std::string& kind, uint64_t step, uint64_t position);

  // Adds them, earliest first.
  void Finish(v1::CompareSummary& summary) const;

 private:
  struct Entry {
    v1::Divergence finding;
    uint64_t position = 0;
    size_t number = 0;
  };

  absl::node_hash_map<std::string, Entry> entries_;
  v1::Divergence unlisted_;
};

// Sets all that says which call it is, and where in the model and the source.
absl::Status Locate(const v1::Call& call, CallCursor& cursor, v1::Divergence& finding);

}  // namespace probe::compare
