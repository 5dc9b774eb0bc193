#include "client/transport/shortfall.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "client/transport/launch.h"
#include "tests/support.h"

namespace probe {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(ShortfallTest, AnEntryOfStepIsMissingOnlyIfNoneOfItRan) {
  const struct {
    std::vector<Selection::Range> steps;
    std::vector<uint64_t> run;
    std::string missing;
  } cases[] = {
      {{}, {}, ""},
      {{{0, 1'000'000}}, {0, 1}, ""},
      {{{0, 0}, {500, 500}}, {0, 1}, "step 500"},
      {{{1, 1}, {2, 2}, {3, 3}}, {0, 1}, "steps 2-3"},
      {{{0, 5}, {3, 9}}, {1}, "steps 3-9"},
      {{{2, 2}}, {0, 1, 3}, "step 2"},
      {{{-1, -1}}, {0}, ""},
  };
  for (const auto& [steps, run, missing] : cases) {
    const ClientConfig config{.steps = {steps}};
    ShortfallTracker tracker(config);
    for (const uint64_t step : run) tracker.NoteStep(step);
    const Spans found(tracker.Get().steps());
    EXPECT_EQ(found.empty() ? "" : found.Text("step"), missing);
    EXPECT_EQ(tracker.Lines().size(), missing.empty() ? 0 : 1);
  }
}

TEST(ShortfallTest, ABackwardNameMatchesOnlyInAJobThatHasABackward) {
  const ClientConfig config{.list = {"gelu.0.backward"}};
  ShortfallTracker tracker(config);
  tracker.NoteMatch(PROBE_LIST_FILTER, 0, /*backward=*/true);
  EXPECT_THAT(tracker.Get().filters(), ElementsAre(R"(list: "gelu.0.backward")"));
  tracker.NoteBackward();
  EXPECT_THAT(tracker.Get().filters(), IsEmpty());
}

TEST(ShortfallTest, ARankThatIsLeftOutMissesNoStepAndHidesNoEntry) {
  const ClientConfig config{.ranks = {{{1, 1}}}, .steps = {{{3, 3}}}, .list = {"glu"}};
  ShortfallTracker tracker(config);
  tracker.SetRank(0, 2);
  EXPECT_THAT(tracker.Get().steps(), IsEmpty());
  EXPECT_THAT(tracker.Get().filters(), ElementsAre(R"(list: "glu")"));
  EXPECT_THAT(tracker.Lines(), IsEmpty());
  tracker.SetRank(0, 1);
  EXPECT_THAT(tracker.Get().filters(), ElementsAre("the config's rank 1"));
}

TEST(ShortfallTest, FitsTheServersLimitHoweverLongTheConfigIs) {
  ClientConfig config;
  for (int64_t i = 0; i < 10'000; ++i) {
    const int64_t step = (int64_t{1} << 61) + 2 * i;
    config.steps.ranges.push_back({step, step});
    config.list.push_back(absl::StrCat(i, std::string(i % 3000, 'x')));
  }
  const v1::Shortfall shortfall = ShortfallTracker(config).Get();
  EXPECT_GT(shortfall.steps_size(), 0);
  EXPECT_GT(shortfall.filters_size(), 0);
  EXPECT_LE(shortfall.ByteSizeLong(), 64 << 10);
}

TEST(LaunchTest, TheVariableWinsAndOnlyAKeyWithNothingUniqueMayRepeat) {
  unsetenv("PROBE_JOB");
  EXPECT_TRUE(DescribeLaunch("").key_may_repeat());
  EXPECT_FALSE(DescribeLaunch("a").key_may_repeat());
  EXPECT_NE(DescribeLaunch("a").key(), DescribeLaunch("b").key());
  setenv("PROBE_JOB", "77", /*replace=*/1);
  EXPECT_FALSE(DescribeLaunch("").key_may_repeat());
  EXPECT_EQ(DescribeLaunch("a").key(), DescribeLaunch("").key());
  unsetenv("PROBE_JOB");
}

}  // namespace
}  // namespace probe
