// Decides, from one step of a job to the next, whether the overflows of a scaled loss were
// discarded. docs/diagnosis.md states the rules.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comparator/analysis/diagnosis/scaler_trace.h"

namespace probe {

// What the ranks of one step show between them.
struct ScaledStep {
  static ScaledStep Of(const std::map<uint32_t, ScalerTrace>& ranks);

  // A scaler has nothing left to lower once its scale is 1.
  bool scaled() const { return scale ? *scale > 1 : caught; }

  std::optional<double> scale;
  bool caught = false;
  bool tested = false;
};

// "nan", "inf" or "-inf"; and the same as "a NaN".
std::string ValueWord(NonFinite values);
std::string ValueText(NonFinite values);

// The finding that blames a call for having kept an overflow.
v1::NanOrigin OriginOf(const NanKeeper& keeper);

class OverflowHistory {
 public:
  using Origins = std::vector<v1::NanOrigin>;

  // What the last step left on that rank. It is valid until the next call of Add.
  const NanLeftovers& Leftovers(uint32_t rank) { return leftovers_[rank]; }

  // Takes the next step. `overflows` are the origins that a scaler should discard, and `lasting`
  // the others. Returns the findings, if the search should end with this step.
  Origins Add(std::map<uint32_t, ScalerTrace> ranks, Origins overflows, Origins lasting);
  // The findings that stand if no step follows.
  Origins Finish() const { return undecided_.empty() ? suspects_ : undecided_; }

  // A sentence on the overflows that were discarded. Empty if there is none.
  std::string Note() const;

 private:
  void Discard();

  std::map<uint32_t, NanLeftovers> leftovers_;
  // The first overflows that nothing has discarded yet, and the scale at which they came about.
  Origins undecided_;
  std::optional<double> undecided_scale_;
  Origins suspects_;
  std::string first_discarded_;
  uint64_t discarded_ = 0;
};

}  // namespace probe
