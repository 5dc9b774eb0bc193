// Pairs the calls of two runs, so that one that only one run makes costs only itself.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "comparator/analysis/compare/records.h"

namespace probe::compare {

// One of the two is null for a call that only the other run makes.
struct RecordPair {
  std::unique_ptr<Record> tested;
  std::unique_ptr<Record> reference;
};

// Finds, a window at a time, the common subsequence whose calls are most alike. Time is linear, and
// it holds at most kFarthest calls of each run, unless one is sorted by name. Not thread-safe.
class Aligner {
 public:
  static constexpr size_t kWindow = 512;
  // The longest stretch that one run may lack, and still be caught up with.
  static constexpr size_t kFarthest = 20'000;

  // Borrows the streams.
  Aligner(RecordStream& tested, RecordStream& reference) : tested_{tested}, reference_{reference} {}

  // In the tested run's order. Returns false after the last, and then leaves in `pair` two records
  // with just the gradients that ended the step.
  absl::StatusOr<bool> Next(RecordPair& pair);

 private:
  struct Side {
    absl::Status Fill(size_t count);
    RecordPair Take();
    // Reads for as long as the calls are in the order of their names, and says whether all are.
    absl::StatusOr<bool> IsSortedByName();

    RecordStream& stream;
    // The reference's calls too are held as `tested`. A call's `reference` is its partner, if that
    // was found out of order.
    std::deque<RecordPair> waiting;
    std::unique_ptr<Record> end;  // Set once the stream has ended.
  };
  enum class Move : char { kBoth, kTested, kReference };

  // A dump.json that was saved again with sorted keys has lost the order of its calls. If just one
  // run is like that, this gives it the other's order, for which both are read whole.
  absl::Status RestoreOrder();
  absl::Status AlignWindow();
  std::vector<Move> BestPath(size_t tested, size_t reference, size_t band);
  // Finds the end of a long stretch that one run lacks, after `common` calls. Empty if there is
  // none.
  absl::StatusOr<std::vector<Move>> LongSkip(size_t common);
  void PairOutOfOrder(const std::vector<Move>& path, size_t committed);
  void Commit(Move move);

  Side tested_;
  Side reference_;
  std::deque<RecordPair> aligned_;
  std::vector<float> scores_;
  bool started_ = false;
};

}  // namespace probe::compare
