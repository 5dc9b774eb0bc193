// Compares one step of two runs by their values, with all ranks and passes joined.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comparator/analysis/compare/places.h"
#include "comparator/analysis/compare/values/value_findings.h"

namespace probe::compare {

// What the values say of the calls of one rank.
struct AgreedCalls {
  bool InAgreeingModule(uint64_t sequence) const;

  // The first and last sequence numbers of the modules whose outputs all agree.
  std::vector<std::pair<uint64_t, uint64_t>> modules;
  // Of the last value that agrees and that comes before any finding; 0 if there is none.
  uint64_t until = 0;
};

struct ValueOutcome {
  std::vector<ValueFinding> findings;  // The cause of the first difference first.
  std::vector<ValueFinding> harmless;
  std::map<uint32_t, AgreedCalls> tested, reference;  // By rank.
  // Either run has a module's output, a gradient or an update.
  bool ran_model = false;
  // More than the weights was compared: some module's output, a gradient or the step's result.
  bool computed = false;
  // So were the weights as the optimizer left them.
  bool updated = false;
  // And those updates were compared element by element.
  bool updates_measured = false;
  // The runs take different numbers of passes through the model.
  bool split = false;
  // Some value was put together from several ranks or passes.
  bool joined = false;
  // Every rank of both runs had a part in what was computed.
  bool every_rank = false;
};

// Not thread-safe.
class ValuePass {
 public:
  // The records of one step that it may hold, for all ranks of both runs.
  static constexpr int64_t kMostHeldBytes = int64_t{1} << 30;

  // The arguments must outlive this object. It adds its figures, notes and gaps to `summary`.
  ValuePass(RunSource& tested, RunSource& reference, const v1::CompareOptions& options,
            int64_t most_tensor_bytes, v1::CompareSummary& summary)
      : tested_(tested),
        reference_(reference),
        options_(options),
        most_bytes_(most_tensor_bytes),
        summary_(summary) {}

  // Takes the steps in order. Nothing if the step is too large to hold. `layers` may be null.
  absl::StatusOr<std::optional<ValueOutcome>> Compare(const StepPlaces& step, const Scope& scope,
                                                      const LayerNames* layers);

  // For a step whose calls agreed, with relative errors up to `noise`.
  void PassOver(double noise) { history_ = {std::max(history_.noise, noise), true}; }

 private:
  void AddFigures(const WalkedValues& walked, bool found);
  void AddNotes(const RunValues& tested, const RunValues& reference, const WalkedValues& walked);
  void NoteOnce(const std::string& note);

  RunSource& tested_;
  RunSource& reference_;
  const v1::CompareOptions& options_;
  const int64_t most_bytes_;
  v1::CompareSummary& summary_;
  ValueHistory history_;
};

}  // namespace probe::compare
