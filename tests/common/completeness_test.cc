// The rule that decides between "nothing found" and "could not tell", as tables of cases.

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"
#include "common/completeness/verdict_gaps.h"
#include "tests/support.h"

namespace probe {
namespace {

std::string KindsOf(const v1::Completeness& completeness) {
  return absl::StrJoin(completeness.gaps(), " ",
                       [](std::string* out, const auto& gap) { *out += Word(gap.kind()); });
}

TEST(SpansTest, AgreeWithSetsOfNumbers) {
  std::mt19937 random = SeededRandom();
  const auto draw = [&](std::set<uint64_t>& numbers) {
    Spans spans;
    for (int i = 0; i < 4; ++i) {
      const uint64_t first = random() % 30, last = first + random() % 4;
      spans.Add(first, last);
      for (uint64_t number = first; number <= last; ++number) numbers.insert(number);
    }
    return spans;
  };
  for (int round = 0; round < 500; ++round) {
    std::set<uint64_t> a, b, rest;
    const Spans own = draw(a), other = draw(b);
    std::ranges::set_difference(a, b, std::inserter(rest, rest.end()));
    const auto ends = [](const Spans::Span& span) { return std::pair(span.first, span.last); };
    ASSERT_TRUE(
        std::ranges::equal(own.Without(other).spans(), Spans::Of(rest).spans(), {}, ends, ends));
  }
}

TEST(SpansTest, ReachTheGreatestNumberAndAreToldBriefly) {
  Spans all;
  all.Add(0, UINT64_MAX);
  EXPECT_TRUE(all.Without(all).empty());
  EXPECT_EQ(Spans::Of(std::vector{3}).Text("rank"), "rank 3");
  EXPECT_EQ(Spans::Of(std::vector{7, 0, 2, 1, 9, 11, 13}).Text("step"),
            "steps 0-2, 7, 9, 11 and others");
}

struct Case {
  const char* what;
  std::string summary;
  const char* filter;
  const char* kinds;
};

// A rank of a job of two, unless `world_size` says otherwise.
std::string Rank(int rank, const std::string& more = "finished: true",
                 const std::string& environment = "", int world_size = 2) {
  return absl::StrCat("attempts { rank: ", rank, " environment { world_size: ", world_size, " ",
                      environment, " } ", more, " }");
}

// A rank whose launcher sets RANK and not WORLD_SIZE, so that it reports a job of one.
std::string RankOfUnknownJob(int rank, const std::string& environment = "") {
  return Rank(rank, "finished: true", environment, 1);
}

TEST(CompletenessTest, TellsGapsFromWhatWasNeverAskedFor) {
  const std::string both = Rank(0) + Rank(1);
  const std::string lost = "finished: true gaps { reason: REASON_QUEUE_FULL step: 3 calls: 9 }";
  const std::string short_of_5 = "finished: true shortfall { steps { first: 5 last: 5 } }";
  const std::string no_glu = "finished: true shortfall { filters: 'glu' }";
  const std::string ends = "chosen_ranks {} chosen_ranks { first: 2 last: 2 }";
  const std::vector<Case> cases = {
      {"a whole job", both, "", ""},
      {"a rank is missing", Rank(0), "", "missing_rank"},
      {"the filter leaves it out", Rank(0), "ranks: 0", ""},
      {"the filter asks for it", Rank(0), "ranks: [0, 1]", "missing_rank"},
      {"the config leaves it out", Rank(0, "finished: true", "chosen_ranks {}"), "", ""},
      {"it is missing after a restart",
       Rank(0, "finished: true", "job: 'a'") + Rank(1, "finished: true", "job: 'a'") +
           Rank(0, "attempt: 1 finished: true", "job: 'b'"),
       "", "missing_rank"},
      {"the job's size is not given", RankOfUnknownJob(0) + RankOfUnknownJob(1), "", ""},
      {"a higher rank shows that one is missing", RankOfUnknownJob(0) + RankOfUnknownJob(2), "",
       "missing_rank"},
      {"the config leaves out the one between",
       RankOfUnknownJob(0, ends) + RankOfUnknownJob(2, ends), "", ""},
      {"a rank is cut off", Rank(0) + Rank(1, "last_step: 4"), "", "no_goodbye"},
      {"in the chosen step", Rank(0) + Rank(1, "last_step: 4"), "steps: 4", "no_goodbye"},
      {"after the chosen step", Rank(0) + Rank(1, "last_step: 4"), "steps: 3", ""},
      {"a rank is still training", Rank(0) + Rank(1, "connected: true"), "", ""},
      {"calls are lost", Rank(0) + Rank(1, lost), "", "lost_calls"},
      {"kernels are unseen",
       Rank(0) + Rank(1, "finished: true gaps { reason: REASON_COMPILED_KERNEL calls: 1 }"), "",
       "unseen_kernel"},
      {"a budget passes calls over",
       Rank(0) + Rank(1, "finished: true coverage { calls: 100 sent_calls: 1 }"), "", ""},
      {"a step never came", Rank(0) + Rank(1, short_of_5), "", "missing_step"},
      {"a restart ran it", Rank(0) + Rank(1, short_of_5) + Rank(1, "attempt: 1 finished: true"), "",
       ""},
      {"a filter matches on no rank", Rank(0, no_glu) + Rank(1, no_glu), "", "unmatched_filter"},
      {"it matches on one", Rank(0) + Rank(1, no_glu), "", ""},
      {"a chunk is damaged", both + "damaged_chunks: 1", "", "damaged_data"},
      {"ranks await comparison", both + "uncompared_steps: 1", "", "pending"},
      {"white_list matches nothing", both + "unmatched_lists { white_list: 'glu' }", "",
       "unmatched_filter"},
      {"black_list matches nothing", both + "unmatched_lists { black_list: 'glu' }", "", ""},
      {"causes come before effects", Rank(0, lost) + "damaged_chunks: 1", "",
       "damaged_data lost_calls missing_rank"},
  };
  for (const Case& each : cases) {
    const auto summary = FromText<v1::GetSummaryResponse>("counts { passed: 1 } " + each.summary);
    EXPECT_EQ(KindsOf(CompletenessOf(summary, FromText<v1::Filter>(each.filter))), each.kinds)
        << each.what;
  }
}

TEST(CompletenessTest, ViewsAloneCheckNothing) {
  const auto summary = FromText<v1::GetSummaryResponse>("counts { passed: 5 views: 5 }");
  EXPECT_EQ(KindsOf(CompletenessOf(summary, {})), "nothing_checked");
}

TEST(CompletenessTest, ASkipIsAGapUnlessThereWasNothingToCheck) {
  struct Skip {
    const char* op;
    v1::Skip skip;
    const char* attempt;
    const char* kind;
  };
  for (const Skip& each : std::initializer_list<Skip>{
           {"aten::empty", v1::SKIP_UNINITIALISED, "", ""},
           {"aten::randn", v1::SKIP_RANDOM, "", ""},
           {"aten::mm", v1::SKIP_FILTERED, "", ""},
           {"aten::mm", v1::SKIP_RAISED, "", ""},
           {"my::op", v1::SKIP_UNKNOWN_OPERATOR, "", "unknown_operator"},
           {"aten::mm", v1::SKIP_DAMAGED, "", "damaged_data"},
           {"aten::mm", v1::SKIP_WORKER_LOST, "", "not_replayed"},
           {"aten::mm", v1::SKIP_REPLAY_ERROR, "", "not_replayed"},
           {"aten::mm", v1::SKIP_NO_DATA, "environment { task: 'tensor' }", "not_replayed"},
           {"aten::mm", v1::SKIP_NO_DATA, "environment { task: 'statistics' }", ""},
           {"c10d::allreduce_", v1::SKIP_NO_DATA, "", "unproved_collective"},
           {"c10d::allreduce_", v1::SKIP_NO_DATA, "coverage {}", ""},
       }) {
    v1::Result result;
    result.set_op(each.op);
    result.mutable_verdict()->set_skip(each.skip);
    EXPECT_EQ(Word(GapOfSkip(result, FromText<v1::Attempt>(each.attempt))), each.kind)
        << each.op << " " << Word(each.skip) << " " << each.attempt;
  }
}

TEST(CompletenessTest, OnlyGapsThatAreAllAcceptedLetAnAnswerPass) {
  v1::Completeness gaps;
  EXPECT_EQ(ExitFor(false, gaps), Exit::kNothingFound);
  AddGap(gaps, v1::Completeness::KIND_UNSEEN_KERNEL, "b", "Do this.");
  AddGap(gaps, v1::Completeness::KIND_LOST_CALLS, "a", "Do that.");
  EXPECT_EQ(GapHeadline(gaps), "could not tell, because a (and 1 more gap). Do that.");
  EXPECT_EQ(ExitFor(true, gaps), Exit::kSomethingFound);
  AcceptGaps({v1::Completeness::KIND_LOST_CALLS}, gaps);
  EXPECT_EQ(ExitFor(false, gaps), Exit::kCouldNotTell);
  GapKinds every = {v1::Completeness::KIND_LOST_CALLS, v1::Completeness::KIND_UNSEEN_KERNEL,
                    v1::Completeness::KIND_NOTHING_CHECKED};
  AcceptGaps(every, gaps);
  EXPECT_EQ(ExitFor(false, gaps), Exit::kNothingFound);
  AddGap(gaps, v1::Completeness::KIND_NOTHING_CHECKED, "c", "");
  AcceptGaps(every, gaps);
  EXPECT_EQ(ExitFor(false, gaps), Exit::kCouldNotTell);
  EXPECT_THAT(KindsToAccept(gaps), testing::IsEmpty());
}

}  // namespace
}  // namespace probe
