// Lists a run's series, and chooses among them by a filter. A series is the monitor's readings of
// one tensor over the steps.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "probe/v1/monitor.pb.h"
#include "server/store/reader.h"

namespace probe {

// A v1::MonitorFilter, made ready for many questions.
class MonitorChoice {
 public:
  struct Steps {
    uint64_t first = 0;
    uint64_t last = 0;
  };

  // `filter` must outlive it.
  explicit MonitorChoice(const v1::MonitorFilter& filter);

  bool Admits(const v1::Series& series) const;
  bool AdmitsAttempt(uint32_t rank, uint32_t attempt) const;
  bool AdmitsStep(uint64_t step) const;
  // Rising, and apart. With no steps in the filter, one range of all.
  const std::vector<Steps>& steps() const { return steps_; }

 private:
  const v1::MonitorFilter& filter_;
  const absl::flat_hash_set<uint64_t> series_;
  const absl::flat_hash_set<uint32_t> ranks_;
  const absl::flat_hash_set<uint32_t> attempts_;
  std::vector<Steps> steps_;
};

// The series of the run that `choice` admits, in the order of IsListedBefore.
absl::StatusOr<std::vector<v1::Series>> ChosenSeries(const StoreReader& reader, uint32_t run,
                                                     const MonitorChoice& choice);

// Those that have sent any reading, without `connected`.
absl::StatusOr<std::vector<v1::MonitoredAttempt>> MonitoredAttempts(const StoreReader& reader,
                                                                    uint32_t run);

}  // namespace probe
