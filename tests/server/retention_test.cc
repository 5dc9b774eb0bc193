// What retention removes, by age and by size, and what it spares.

#include "tests/server/store_fixture.h"

namespace probe {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

using RetentionTest = StoreTest;

TEST_F(RetentionTest, NothingIsRemovedByDefault) {
  const auto calls = Fill("r", {"pass"});
  store_->Judge();
  Tidy(absl::Hours(100'000));
  EXPECT_THAT(store_->Tensor(calls[0]), IsOk());
}

TEST_F(RetentionTest, ByAgeOnlyTensorsThatNoFindingOrPendingCallNamesGo) {
  Open({.keep_tensors = absl::Hours(24), .keep_runs = absl::Hours(72)});
  TestRank rank(*store_, "r");
  // Small ones free blocks only together.
  std::vector<CallKey> small(500);
  for (CallKey& call : small) call = rank.Send("pass", NoiseOf(++seed_, 1000)).value();
  const CallKey shares_with_failed = *rank.Send("pass", NoiseOf(1, 1000));
  const CallKey shares_with_pending = *rank.Send("pass", NoiseOf(2, 1000));
  const CallKey failed = *rank.Send("fail", NoiseOf(1, 1000));
  const CallKey skipped = *rank.Send("skip", NoiseOf(3, kMiB));
  const CallKey warned = *rank.Send("warn", NoiseOf(4, 1000));
  ASSERT_THAT(rank.Acknowledge(), IsOk());
  store_->Judge();
  const CallKey pending = *rank.Send("pass", NoiseOf(2, 1000));
  rank.Finish();

  Tidy(absl::Hours(23));
  EXPECT_GT(ChunkBytes(), kMiB);
  Tidy(absl::Hours(100));
  EXPECT_LT(ChunkBytes(), 32 << 10);
  for (const CallKey& call : {small[0], small[499], skipped})
    EXPECT_THAT(store_->Tensor(call), Removed());
  for (const CallKey& call : {shares_with_failed, shares_with_pending, failed, warned, pending}) {
    EXPECT_THAT(store_->Tensor(call), IsOk());
  }
  EXPECT_THAT(store_->Damage(), IsEmpty());

  store_->Judge();
  Tidy(absl::Hours(71));
  EXPECT_THAT(store_->Tensor(pending), Removed());
  EXPECT_EQ(store_->Tensor(failed).value(), NoiseOf(1, 1000));
  Tidy(absl::Hours(73));
  EXPECT_THAT(store_->Runs(), IsEmpty());
}

TEST_F(RetentionTest, ARunThatGetsCallsDuringASweepIsNotDeleted) {
  Fill("first", {"pass"}, 1000);
  Fill("second", {"pass"}, 1000);
  store_->Judge();
  std::vector<uint32_t> deleted;
  const auto upload_meanwhile = [&](uint32_t run) {
    deleted.push_back(run);
    TestRank late(*store_, "second", 1);
    EXPECT_THAT(late.Send("pass", NoiseOf(1, 1000)), IsOk());
    late.Finish();
    return absl::OkStatus();
  };
  const std::atomic<bool> stop = false;
  Retention retention(store_->parts(), nullptr, {.keep_runs = absl::Hours(1)}, upload_meanwhile,
                      stop);
  ASSERT_THAT(retention.Sweep(absl::Now() + absl::Hours(2)), IsOk());
  EXPECT_THAT(deleted, testing::ElementsAre(1));
}

TEST_F(RetentionTest, TheCallsOfALongRunAgeOneByOne) {
  Open({.keep_tensors = absl::Hours(24)});
  TestRank rank(*store_, "r");
  const CallKey early = *rank.Send("pass", NoiseOf(1, 1000));
  ASSERT_THAT(rank.Acknowledge(), IsOk());
  stored::Attempt attempt = *store_->reader.Attempt(early.attempt);
  attempt.set_updated_unix_seconds(absl::ToUnixSeconds(absl::Now() - absl::Hours(25)));
  Change([&](Database::Batch& batch) { batch.Put(keys::Attempt(early.attempt), attempt); });
  const CallKey late = *rank.Send("pass", NoiseOf(2, 1000));
  rank.Finish();
  store_->Judge();
  Tidy();
  EXPECT_THAT(store_->Tensor(early), Removed());
  EXPECT_THAT(store_->Tensor(late), IsOk());
}

TEST_F(RetentionTest, BySizePassingTensorsGoFirstAndThenWholeRunsButNotTheNewest) {
  const auto first = Fill("first", {"fail", "fail", "fail", "pass", "pass", "pass", "pass"});
  const auto second = Fill("second", {"fail", "fail", "pass", "pass", "pass", "pass"});
  store_->Judge();

  Open({.keep_bytes = 12 * kMiB});
  Tidy();
  EXPECT_THAT(store_->Tensor(first[3]), Removed());
  EXPECT_THAT(store_->Tensor(first[6]), IsOk());
  EXPECT_THAT(store_->Tensor(second[2]), IsOk());

  Open({.keep_bytes = 7 * kMiB});
  Tidy();
  EXPECT_LE(BytesOnDisk(path()), 7 * kMiB);
  EXPECT_THAT(store_->Tensor(second[2]), Removed());
  EXPECT_THAT(store_->Tensor(first[0]), IsOk());

  Open({.keep_bytes = kMiB});
  Tidy();
  EXPECT_THAT(store_->Runs(), ElementsAre("second"));
  EXPECT_THAT(store_->Tensor(second[0]), IsOk());
  EXPECT_THAT(store_->Damage(), IsEmpty());
}

TEST_F(RetentionTest, BySizeARunThatCannotGoAfterAllIsPassedOverForTheNext) {
  Open({.keep_bytes = 15 * kMiB});
  for (const char* run : {"a", "b", "c", "d"}) Fill(run, {"fail"}, 4 * kMiB);
  store_->Judge();
  store_->presence.Join({1, 0, 0});  // Its stream stays open after the goodbye.
  Tidy();
  EXPECT_THAT(store_->Runs(), ElementsAre("a", "c", "d"));
}

TEST_F(RetentionTest, ABacklogOfCallsCostsNoOldRunItsFailures) {
  Open({.keep_bytes = 4 * kMiB});
  const auto old = Fill("old", {"fail"});
  store_->Judge();
  const auto backlog = Fill("new", std::vector<std::string>(6, "pass"));
  Tidy();
  EXPECT_THAT(store_->Tensor(backlog[0]), IsOk());
  store_->Judge();
  Tidy();
  EXPECT_THAT(store_->Tensor(backlog[0]), Removed());
  EXPECT_THAT(store_->Tensor(old[0]), IsOk());
}

TEST_F(RetentionTest, ALiveRankKeepsItsLatestStepsAndIsToldToSendTheRestAgain) {
  Open({.keep_bytes = 1});
  TestRank rank(*store_, "r"), deaf(*store_, "r", 1, /*forgets=*/false);
  const std::string weight = NoiseOf(1, 1000), rare = NoiseOf(2, 1000);
  const CallKey early = *rank.Send("pass", rare, 0);
  const CallKey deafs = *deaf.Send("pass", NoiseOf(3, 1000), 0);
  const CallKey frozen = *rank.Send("pass", weight, 0);
  ASSERT_TRUE(rank.Send("pass", weight, 10).ok() && rank.Send("pass", "", 20).ok());
  ASSERT_TRUE(deaf.Send("pass", "", 10).ok() && deaf.Send("pass", "", 20).ok());
  ASSERT_TRUE(rank.Acknowledge().ok() && deaf.Acknowledge().ok());
  store_->Judge();
  Tidy(absl::Hours(1));
  EXPECT_THAT(store_->Tensor(early), Removed());
  EXPECT_THAT(store_->Tensor(frozen), IsOk());
  EXPECT_THAT(store_->Tensor(deafs), IsOk());

  ASSERT_TRUE(rank.Acknowledge().ok() && rank.Acknowledge().ok());
  EXPECT_EQ(rank.times_told_to_forget(), 1);
  const CallKey again = *rank.Send("fail", rare, 20);
  ASSERT_THAT(rank.Acknowledge(), IsOk());
  EXPECT_EQ(store_->Tensor(again).value(), rare);

  // One that has lost its connection may come back; in time it is given up.
  deaf.Disconnect();
  Tidy();
  EXPECT_THAT(store_->Tensor(deafs), IsOk());
  Tidy(absl::Hours(1));
  EXPECT_THAT(store_->Tensor(deafs), Removed());
}

TEST_F(RetentionTest, ACollectiveKeepsItsTensorsForTheSlowestRank) {
  Open({.keep_bytes = 1});
  TestRank fast(*store_, "r"), slow(*store_, "r", 1);
  const CallKey plain = *fast.Send("pass", NoiseOf(1, 1000), 5);
  fast.Communicate();
  const CallKey collective = *fast.Send("skip", NoiseOf(2, 1000), 5);
  fast.Finish();
  store_->Judge();
  Tidy();
  EXPECT_THAT(store_->Tensor(plain), Removed());
  EXPECT_THAT(store_->Tensor(collective), IsOk());
  ASSERT_TRUE(slow.Send("pass", "", 6).ok() && slow.Send("pass", "", 7).ok());
  Tidy();
  EXPECT_THAT(store_->Tensor(collective), Removed());
}

TEST_F(RetentionTest, WhatArrivesOrIsRecheckedDuringASweepKeepsItsTensors) {
  TestRank rank(*store_, "r");
  const CallKey first = *rank.Send("pass", NoiseOf(1, 1000)),
                second = *rank.Send("pass", NoiseOf(2, 1000));
  ASSERT_THAT(rank.Acknowledge(), IsOk());
  store_->Judge();
  StoreWriter& writer = *store_->writer;
  const std::vector<PlacedChunk> chosen = ChunksFrom(*store_->database, 1, 0).value();

  writer.Watch(1);
  ASSERT_THAT(store_->scheduler.Recheck(*store_->reader.FindRun("r"), {}), IsOk());
  EXPECT_THAT(writer.RemoveChunks(1, chosen), StatusIs(StatusCode::kAborted));

  writer.Watch(1);
  ASSERT_THAT(rank.Send("fail", NoiseOf(2, 1000)), IsOk());
  EXPECT_EQ(writer.RemoveChunks(1, chosen).value(), 1000);
  EXPECT_THAT(store_->Tensor(first), Removed());
  EXPECT_THAT(store_->Tensor(second), IsOk());
}

TEST_F(RetentionTest, ThinningInPartsAgreesWithAPlainModel) {
  std::mt19937 random = SeededRandom();
  TestRank rank(*store_, "r");
  std::vector<std::pair<CallKey, uint64_t>> calls;
  std::set<uint64_t> needed;
  const auto tensor = [](uint64_t seed) { return NoiseOf(seed, 200 + seed * 131); };
  for (int i = 0; i < 300; ++i) {
    const uint64_t seed = random() % 100;
    const bool fails = random() % 8 == 0;
    calls.emplace_back(rank.Send(fails ? "fail" : "pass", tensor(seed)).value(), seed);
    if (fails) needed.insert(seed);
  }
  rank.Finish();
  store_->Judge();
  ASSERT_THAT(Thin(*store_->database, *store_->writer,
                   {.run = 1, .calls = {{{1, 0, 0}}}, .chunks_at_once = 7}, std::atomic(false)),
              IsOk());
  for (const auto& [call, seed] : calls) {
    EXPECT_EQ(store_->Tensor(call).value_or("gone"), needed.contains(seed) ? tensor(seed) : "gone");
  }
}

TEST_F(RetentionTest, ARecheckKeepsTheVerdictsOfCallsThatLostTheirTensors) {
  Open({.keep_bytes = 1});
  const auto calls = Fill("r", {"pass", "fail", "pass"}, 1000);
  store_->Judge();
  Tidy();
  uint64_t kept = 0;
  EXPECT_EQ(store_->scheduler.Recheck(*store_->reader.FindRun("r"), {}, &kept).value(), 1);
  EXPECT_EQ(kept, 2);
  EXPECT_EQ(store_->reader.Verdict(calls[0])->outcome(), v1::OUTCOME_PASS);
  store_->Judge();
  const auto by_verdict = FromText<v1::ListResultsRequest>("run: 'r' order: ORDER_JUDGED");
  EXPECT_EQ(store_->engine.Ask<v1::ListResultsResponse>({}, by_verdict)->results_size(), 3);
  EXPECT_THAT(store_->Damage(), IsEmpty());
}

TEST_F(RetentionTest, ChunksThatWereRemovedBeforeACrashAreFreedAfterIt) {
  Fill("r", {"pass"});
  store_->writer->Watch(1);
  ASSERT_THAT(store_->writer->RemoveChunks(1, *ChunksFrom(*store_->database, 1, 0)), IsOk());
  Open();
  EXPECT_GE(ChunkBytes(), kMiB);
  Tidy();
  EXPECT_LT(ChunkBytes(), 16 << 10);
}

TEST_F(RetentionTest, RetentionWaitsForABackup) {
  Open({.keep_bytes = 1});
  const auto calls = Fill("r", {"pass"});
  store_->Judge();
  EXPECT_THAT(store_->housekeeper.Undisturbed([&] {
    Tidy();
    return store_->Tensor(calls[0]).status();
  }),
              IsOk());
  Tidy();
  EXPECT_THAT(store_->Tensor(calls[0]), Removed());
}

}  // namespace
}  // namespace probe
