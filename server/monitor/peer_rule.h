// Says which rank departs from its peers in one tensor. docs/alerts.md explains the rule.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "probe/v1/record.pb.h"

namespace probe {

inline constexpr std::string_view kPeerRuleName = "PeerDeparture";

// Whether peers' readings of this kind are expected to be alike.
bool IsComparedAmongPeers(const v1::Reading& reading);

// One rank's reading, in brief.
struct PeerSample {
  // Of a reading that IsComparedAmongPeers.
  static PeerSample Of(uint32_t rank, const v1::Reading& reading);

  uint32_t rank = 0;
  v1::Reading::Stream stream = v1::Reading::STREAM_UNSPECIFIED;
  bool whole = false;  // It should equal its peers'.
  uint64_t elements = 0;
  // The root mean square of the finite elements, which batches of different sizes share.
  double size = 0;
  double norm = 0;  // NaN and infinities propagate.
};

struct Departure {
  size_t sample = 0;
  double expected = 0;  // A norm.
  std::string message;
};

// What one tensor has shown so far. Give it the steps in order.
class PeerRule {
 public:
  // `samples` are of different ranks, and `threshold` is above 1.
  std::vector<Departure> Check(std::span<const PeerSample> samples, double threshold);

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
