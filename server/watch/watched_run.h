// A WatchedRun is the OutlierWatcher's view of one run: it reads the monitor's readings and stores
// alerts, in one store or on the servers of a group.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "server/store/monitoring_index.h"
#include "server/watch/due_steps.h"

namespace probe {

// The order that each attempt wants for itself.
using CaptureOrders = std::map<AttemptKey, v1::Control>;

class WatchedRun {
 public:
  using Visitor = absl::FunctionRef<void(const AttemptKey&, const v1::Call&)>;

  virtual ~WatchedRun() = default;

  // The monitor's records of the step, attempt by attempt. Those with a peer threshold have the
  // text of their names.
  virtual absl::Status ForEachRecord(std::span<const AttemptKey> keys, uint64_t step,
                                     Visitor visit) = 0;
  // As StoreWriter::RecordRankOutliers.
  virtual absl::Status RecordRankOutliers(const DueSteps::Step& step,
                                          std::span<const KeyedAlert> alerts) = 0;
  // Leaves out the attempts that are away, or have been told to capture nothing.
  virtual absl::Status OrderCaptures(const CaptureOrders& captures) = 0;

  uint32_t id = 0;  // In its attempts' keys.
  // Read before the attempts, so what arrives after those leaves its step due. A mark is the time
  // of the latest arrival, in nanoseconds.
  std::vector<DueSteps::Step> due;
  // By rank and attempt, with `connected`. They may be left out if nothing is due.
  std::vector<stored::Attempt> attempts;
};

// Thread-safe.
class WatchedRuns {
 public:
  virtual ~WatchedRuns() = default;

  // These two are as in DueSteps.
  virtual std::optional<uint64_t> version() const = 0;
  virtual absl::StatusOr<std::vector<DueSteps::Run>> Runs() = 0;
  virtual absl::StatusOr<std::unique_ptr<WatchedRun>> Open(const DueSteps::Run& run) = 0;
};

// Those of this server's store.
class StoreWatchedRuns final : public WatchedRuns {
 public:
  // Borrows all three.
  StoreWatchedRuns(const StoreReader& reader, StoreWriter& writer, const Presence& presence)
      : reader_(reader), writer_(writer), presence_(presence) {}

  std::optional<uint64_t> version() const override { return writer_.last_peer_mark(); }
  absl::StatusOr<std::vector<DueSteps::Run>> Runs() override;
  absl::StatusOr<std::unique_ptr<WatchedRun>> Open(const DueSteps::Run& run) override;

  // Without `due` and `attempts`.
  std::unique_ptr<WatchedRun> Unread(uint32_t run);

 private:
  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
};

}  // namespace probe
