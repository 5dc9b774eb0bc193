#include "server/watch/rank_outlier_rule.h"

#include <cmath>

#include "tests/support.h"

namespace probe {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// One tensor of one job.
class Peers {
 public:
  explicit Peers(v1::Reading::Stream stream = v1::Reading::STREAM_UNREDUCED_GRADIENT,
                 uint64_t elements = 1000, bool whole = false)
      : like_{.stream = stream, .whole = whole, .elements = elements} {}

  // The ranks that depart in a step with these sizes.
  std::vector<uint32_t> Step(const std::vector<double>& sizes) {
    std::vector<RankSample> samples;
    for (const double size : sizes) {
      RankSample& sample = samples.emplace_back(like_);
      sample.rank = samples.size() - 1;
      sample.norm = size;
      sample.size = std::isfinite(size) ? size : 1;
    }
    std::vector<uint32_t> ranks;
    for (const RankOutlier& each : rule_.Check(samples, 10))
      ranks.push_back(samples[each.sample].rank);
    std::ranges::sort(ranks);
    return ranks;
  }

  Peers& After(int steps, const std::vector<double>& sizes) {
    while (steps-- > 0) EXPECT_THAT(Step(sizes), IsEmpty());
    return *this;
  }

 private:
  RankSample like_;
  RankOutlierRule rule_;
};

TEST(RankOutlierRule, NamesTheRankThatSpikesAndIsNotBluntedByIt) {
  Peers peers;
  EXPECT_THAT(peers.After(5, {1, 1.2, 0.9, 1.1}).Step({1, 1, 15, 1}), ElementsAre(2));
  EXPECT_THAT(peers.Step({1, 15, 1, 1}), ElementsAre(1));
  EXPECT_THAT(peers.Step({1, 9, 1, 1}), IsEmpty());
}

TEST(RankOutlierRule, WorksForTwoRanksAndForAQuarterOfMany) {
  EXPECT_THAT(Peers().After(5, {1, 1}).Step({30, 1}), ElementsAre(0));
  EXPECT_THAT(Peers().After(5, std::vector(8, 1.0)).Step({1, 50, 1, 1, 1, 1, 40, 1}),
              ElementsAre(1, 6));
}

TEST(RankOutlierRule, ASpikeThatAllRanksShareIsNoDeparture) {
  EXPECT_THAT(Peers().After(5, {1, 1, 1, 1}).Step({500, 400, 450, 600}), IsEmpty());
}

TEST(RankOutlierRule, ARankCannotCreepAwayByItsOwnPast) {
  Peers peers;
  int step = 0;
  while (peers.Step({1, std::pow(1.2, step), 1, 1}).empty()) ASSERT_LT(++step, 20);
  EXPECT_EQ(step, 13);
}

TEST(RankOutlierRule, TheFirstStepsNeedMore) {
  EXPECT_THAT(Peers().Step({1, 50, 1}), IsEmpty());
  EXPECT_THAT(Peers().Step({1, 200, 1}), ElementsAre(1));
}

TEST(RankOutlierRule, NamesTheRanksThatAreNotFiniteUnlessAllAre) {
  EXPECT_THAT(Peers().Step({1, NAN, INFINITY, 1}), ElementsAre(1, 2));
  EXPECT_THAT(Peers().Step({NAN, NAN}), IsEmpty());
  EXPECT_THAT(Peers(v1::Reading::STREAM_ACTIVATION).Step({INFINITY, 1, NAN}), ElementsAre(2));
}

TEST(RankOutlierRule, NamesAGradientThatStaysDead) {
  Peers peers;
  EXPECT_THAT(peers.After(5, {1, 1, 1}).After(2, {1, 0, 1}).Step({1, 0, 1}), ElementsAre(1));
}

TEST(RankOutlierRule, LeavesAnExpertThatSomeBatchesDoNotUse) {
  Peers().After(1, {0, 1, 1}).After(1, {1, 1, 0}).After(20, {1, 0, 1}).After(1, {0, 0, 1});
}

TEST(RankOutlierRule, SaysOnceThatReplicasHaveParted) {
  Peers peers(v1::Reading::STREAM_WEIGHT_AFTER, 1000, /*whole=*/true);
  EXPECT_THAT(peers.After(2, {3, 3, 3 + 1e-9}).Step({3.01, 3, 3}), ElementsAre(0));
  peers.After(3, {3.02, 3, 3});
  // These never were replicas.
  Peers(v1::Reading::STREAM_WEIGHT_AFTER, 1000, true).After(5, {3, 3.1, 2.9});
}

TEST(RankOutlierRule, IsQuietOnNoisyBatchesAndOnSingleNumbers) {
  std::mt19937 random = SeededRandom();
  std::normal_distribution<double> normal;
  for (const size_t ranks : {2, 4, 64}) {
    Peers large, single(v1::Reading::STREAM_UNREDUCED_GRADIENT, 1);
    std::vector<double> sizes(ranks);
    for (int step = 0; step < 5000; ++step) {
      // A batch's gradient is often twice or half the usual, and training shrinks them all.
      std::ranges::generate(sizes, [&] { return std::exp(0.6 * normal(random) - step / 500.0); });
      ASSERT_THAT(large.Step(sizes), IsEmpty()) << ranks << " ranks, step " << step;
      std::ranges::generate(sizes, [&] { return std::abs(normal(random)); });
      ASSERT_THAT(single.Step(sizes), IsEmpty()) << ranks << " ranks, step " << step;
    }
  }
}

}  // namespace
}  // namespace probe
