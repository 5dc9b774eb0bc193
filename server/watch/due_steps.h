// DueSteps lists the steps that have had new calls since their ranks were last compared, in one
// store or on the servers of a group.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "comparator/analysis/diagnosis/rank_check.h"
#include "server/ingest/presence.h"
#include "server/store/writer.h"

namespace probe {

inline constexpr size_t kListedSteps = 1000;

// Thread-safe.
class DueSteps {
 public:
  struct Run {
    uint64_t id = 0;  // It tells a run from an earlier one of its name.
    std::string name;
    auto operator<=>(const Run&) const = default;
  };
  struct Step {
    uint64_t step = 0;
    std::string mark;  // Changes with each arrival.
  };

  virtual ~DueSteps() = default;

  // Changes whenever a step becomes due. Nothing if that cannot be known without asking.
  virtual std::optional<uint64_t> version() const = 0;
  // Those that have any.
  virtual absl::StatusOr<std::vector<Run>> Runs() = 0;
  // The first kListedSteps, rising.
  virtual absl::StatusOr<std::vector<Step>> List(const Run& run) = 0;
  // Whether a rank that is connected has yet to go on from the step.
  virtual absl::StatusOr<bool> IsOn(const Run& run, uint64_t step) = 0;
  // Revises the step's verdicts, if it is still due. False if it must wait for some.
  virtual absl::StatusOr<bool> Compare(const Run& run, uint64_t step, RankCheck& check,
                                       const absl::Notification& stop) = 0;
};

// These two read a table of marks: kDue, or kPeersDue.
absl::StatusOr<std::vector<DueSteps::Run>> RunsWithMarks(const Database& database,
                                                         keys::Table table);
absl::StatusOr<std::vector<DueSteps::Step>> MarkedSteps(const Database& database, keys::Table table,
                                                        uint32_t run, uint64_t first = 0,
                                                        size_t most = kListedSteps);

// Those of this server's store. A run's id is the store's, and its name is not needed.
class StoreDueSteps final : public DueSteps {
 public:
  // Borrows the first three. `policy` gives the server's own.
  StoreDueSteps(const StoreReader& reader, StoreWriter& writer, const Presence& presence,
                std::function<v1::Policy()> policy)
      : reader_(reader), writer_(writer), presence_(presence), policy_(std::move(policy)) {}

  std::optional<uint64_t> version() const override { return writer_.steps_marked(); }
  absl::StatusOr<std::vector<Run>> Runs() override {
    return RunsWithMarks(reader_.database(), keys::Table::kDue);
  }
  absl::StatusOr<std::vector<Step>> List(const Run& run) override {
    return MarkedSteps(reader_.database(), keys::Table::kDue, run.id);
  }
  absl::StatusOr<bool> IsOn(const Run& run, uint64_t step) override;
  absl::StatusOr<bool> Compare(const Run& run, uint64_t step, RankCheck& check,
                               const absl::Notification& stop) override;

  // The server's, and then the run's.
  absl::StatusOr<v1::Policy> PolicyOf(uint32_t run) const;
  // Gives a resolved call the verdict across ranks, if that says more than the one that it has.
  absl::Status Revise(const AttemptKey& key, const v1::Call& call, const v1::Policy& policy,
                      v1::Verdict verdict);

 private:
  absl::StatusOr<bool> CompareStep(uint32_t run, uint64_t step, RankCheck& check,
                                   const absl::Notification& stop);

  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
  const std::function<v1::Policy()> policy_;
};

}  // namespace probe
