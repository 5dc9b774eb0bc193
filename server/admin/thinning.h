// Removes the tensors that a run can best do without: those that no call names which failed,
// warned, awaits its verdict or waits for a damaged chunk to be healed.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/writer.h"

namespace probe {

struct Thinning {
  // Which calls of one attempt may lose their tensors.
  struct Calls {
    AttemptKey attempt;
    uint64_t up_to_sequence = UINT64_MAX;
    uint64_t before_step = UINT64_MAX;
    auto operator<=>(const Calls&) const = default;
  };
  uint32_t run = 0;
  std::vector<Calls> calls;  // An attempt that is not here keeps all.
  // From this step on, collectives wait to be compared with those of other ranks.
  uint64_t uncompared_step = UINT64_MAX;
  uint64_t enough_bytes = UINT64_MAX;
  size_t chunks_at_once = 1'000'000;  // Each takes about 100 bytes of memory.
};

struct Thinned {
  uint64_t removed_bytes = 0;
  // Unless enough was removed: what stays only until calls are judged, or are among `calls`.
  uint64_t waiting_bytes = 0;
};

// The oldest go first. Only one may run at a time. Aborted if a recheck gets in its way, and
// Cancelled if `stop` is set.
absl::StatusOr<Thinned> Thin(const Database& database, StoreWriter& writer,
                             const Thinning& thinning, const std::atomic<bool>& stop);

}  // namespace probe
