// RankOutlierRule finds the rank whose reading of one tensor is unlike those of the other ranks,
// such as a gradient whose norm is 50 times theirs. Users know it as the rule PeerDeparture, which
// docs/alerts.md explains.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "probe/v1/record.pb.h"

namespace probe {

inline constexpr std::string_view kRankOutlierRuleName = "PeerDeparture";

// Whether peers' readings of this kind are expected to be alike.
bool IsComparedAcrossRanks(const v1::Reading& reading);

// One rank's reading, in brief.
struct RankSample {
  // Of a reading that IsComparedAcrossRanks.
  static RankSample Of(uint32_t rank, const v1::Reading& reading);

  uint32_t rank = 0;
  v1::Reading::Stream stream = v1::Reading::STREAM_UNSPECIFIED;
  bool whole = false;  // It should equal its peers'.
  uint64_t elements = 0;
  // The root mean square of the finite elements, which batches of different sizes share.
  double size = 0;
  double norm = 0;  // NaN and infinities propagate.
};

struct RankOutlier {
  size_t sample = 0;
  double expected = 0;  // A norm.
  std::string message;
};

// What one tensor has shown so far. Give it the steps in order.
class RankOutlierRule {
 public:
  // `samples` are of different ranks, and `threshold` is above 1.
  std::vector<RankOutlier> Check(std::span<const RankSample> samples, double threshold);

 private:
  // The greatest of some figure over the recent steps, and the greatest on any other rank, so that
  // no rank is held against its own past.
  class Peak {
   public:
    void Add(uint32_t rank, double value);
    double Without(uint32_t rank) const { return rank == rank_ ? second_ : first_; }
    void Fade();

   private:
    uint32_t rank_ = 0;
    double first_ = 0;
    double second_ = 0;
  };

  struct Step;
  void CheckNotFinite(Step& step) const;
  void CheckHigh(Step& step) const;
  void CheckLow(Step& step);
  void CheckReplicas(Step& step);

  uint64_t steps_ = 0;
  Peak high_;
  Peak low_;  // Of the inverse of the size.
  uint32_t low_rank_ = 0;
  uint32_t low_steps_ = 0;  // In a row, on `low_rank_`.
  bool agreed_ = false;     // All the ranks had the same figures in the last step.
};

}  // namespace probe
