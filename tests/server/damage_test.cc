// What becomes of verdicts when chunks are damaged, and how those chunks are healed.

#include "common/record/verdict.h"
#include "server/admin/store_check.h"
#include "server/shard/summary.h"
#include "tests/server/store_fixture.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using testing::IsEmpty;

class DamageTest : public StoreTest {
 protected:
  static std::string Bytes() { return NoiseOf(1, 1000); }

  // Sends one call with Bytes() as a new rank of the run.
  CallKey Send(const std::string& op, const std::string& run = "r") {
    TestRank rank(*store_, run, ranks_++);
    const CallKey key = rank.Send(op, Bytes()).value();
    rank.Finish();
    return key;
  }

  void Recheck() {
    ASSERT_THAT(store_->scheduler.Recheck(*store_->reader.FindRun("r"), {}), IsOk());
  }

  v1::Verdict VerdictOf(const CallKey& key) const { return store_->reader.Verdict(key).value(); }

  uint64_t Marked() const {
    return Summarise(store_->reader, store_->presence, 1, {})->summary().damaged_chunks();
  }

  v1::CheckStoreResponse Check() {
    return CheckStoreAndRemember(*store_->database, *store_->writer, [] { return false; }).value();
  }

  fs::path file() const { return ChunkPath(path(), 1); }

  uint32_t ranks_ = 0;
};

enum class Harm { kFlippedBit, kCutShort, kFileGone, kEntryGone };

class HarmTest : public DamageTest, public testing::WithParamInterface<Harm> {
 protected:
  void DoHarm() {
    switch (GetParam()) {
      case Harm::kFlippedBit:
        return FlipByte(file(), 5);
      case Harm::kCutShort:
        return fs::resize_file(file(), 500);
      case Harm::kFileGone:
        return static_cast<void>(fs::remove(file()));
      case Harm::kEntryGone:
        return Change([](Database::Batch& batch) {
          batch.DeleteChunkEntry(keys::ChunkPlace(1, View(DigestOf(Bytes()))));
        });
    }
  }
};

INSTANTIATE_TEST_SUITE_P(EachKind, HarmTest,
                         testing::Values(Harm::kFlippedBit, Harm::kCutShort, Harm::kFileGone,
                                         Harm::kEntryGone));

TEST_P(HarmTest, VerdictsOutlastRechecksAndRestartsAndAreWorkedOutAgainOnceHealed) {
  const std::vector<CallKey> calls = {Send("fail"), Send("warn"), Send("pass")};
  const auto outcomes = [&] {
    std::vector<v1::Outcome> all(calls.size());
    std::ranges::transform(calls, all.begin(), [&](auto& key) { return VerdictOf(key).outcome(); });
    return all;
  };
  const auto as_judged = testing::ElementsAre(v1::OUTCOME_FAIL, v1::OUTCOME_WARN, v1::OUTCOME_PASS);
  store_->Judge();
  DoHarm();
  for (int round = 0; round < 2; ++round) {
    Recheck();
    Recheck();
    Open();
    store_->Judge();
    EXPECT_THAT(outcomes(), as_judged);
    EXPECT_EQ(Marked(), 1);
  }
  Open();
  EXPECT_EQ(Marked(), 1);

  Send("pass");
  EXPECT_EQ(Marked(), 0);
  EXPECT_THAT(outcomes(), testing::Each(v1::OUTCOME_PENDING));
  store_->Judge();
  EXPECT_THAT(outcomes(), as_judged);
  EXPECT_EQ(store_->Tensor(calls[0]).value(), Bytes());
  EXPECT_THAT(store_->Damage(), IsEmpty());
}

TEST_P(HarmTest, ACheckMarksTheChunkOnce) {
  Send("pass");
  store_->Judge();
  DoHarm();
  EXPECT_EQ(Check().damage_size(), 1);
  EXPECT_EQ(Check().damage_size(), 1);
  EXPECT_EQ(Marked(), 1);
}

TEST_P(HarmTest, AChunkThatArrivesAgainReplacesDamageThatNobodyHasNoticed) {
  const CallKey call = Send("pass");
  DoHarm();
  Send("pass");
  EXPECT_EQ(store_->Tensor(call).value(), Bytes());
  EXPECT_EQ(Marked(), 0);
}

TEST_F(DamageTest, ACallWithNoVerdictIsSkippedUntilAllItsChunksAreHealed) {
  const std::string first = NoiseOf(2, 256 << 10), second = NoiseOf(3, 1000);
  TestRank rank(*store_, "r");
  const CallKey call = *rank.Send("fail", first + second);
  rank.Finish();
  FlipByte(file(), 0);
  FlipByte(file(), first.size());
  for (const std::string& chunk : {first, second}) {
    store_->Judge();
    EXPECT_EQ(VerdictOf(call).skip(), v1::SKIP_DAMAGED);
    TestRank other(*store_, "r", ++ranks_);
    ASSERT_THAT(other.Send("pass", chunk), IsOk());
    other.Finish();
  }
  store_->Judge();
  EXPECT_EQ(VerdictOf(call).outcome(), v1::OUTCOME_FAIL);
  EXPECT_THAT(store_->Damage(), IsEmpty());
}

TEST_F(DamageTest, AChunkThatIsHealedWhileAWorkerHoldsTheCallCostsNoVerdict) {
  const CallKey call = Send("fail");
  FlipByte(file(), 5);
  std::vector<Scheduler::Lease> leases = store_->scheduler.Take(absl::ZeroDuration()).value();
  EXPECT_THAT(store_->Tensor(call), StatusIs(StatusCode::kDataLoss));
  Send("pass");
  *leases.at(0).answer.mutable_verdict() = Skipped(v1::SKIP_DAMAGED, "unread");
  ASSERT_THAT(store_->scheduler.Complete(std::move(leases)), IsOk());
  store_->Judge();
  EXPECT_EQ(VerdictOf(call).outcome(), v1::OUTCOME_FAIL);
}

TEST_F(DamageTest, AConnectedClientIsToldOnceToSendItsChunksAgain) {
  TestRank rank(*store_, "r");
  const CallKey call = *rank.Send("fail", Bytes());
  ASSERT_THAT(rank.Acknowledge(), IsOk());
  FlipByte(file(), 5);
  store_->Judge();
  ASSERT_TRUE(rank.Acknowledge().ok() && rank.Acknowledge().ok());
  ASSERT_TRUE(rank.Send("pass", Bytes()).ok() && rank.Acknowledge().ok());
  store_->Judge();
  EXPECT_EQ(rank.times_told_to_forget(), 1);
  EXPECT_EQ(VerdictOf(call).outcome(), v1::OUTCOME_FAIL);
}

TEST_F(DamageTest, TheUploadOfAnotherRunHealsNothing) {
  const CallKey call = Send("pass");
  FlipByte(file(), 5);
  store_->Judge();
  Send("pass", "other");
  EXPECT_EQ(Marked(), 1);
  EXPECT_THAT(store_->Tensor(call), StatusIs(StatusCode::kDataLoss));
}

TEST_F(DamageTest, ACheckHealsAChunkThatReadsRightAgain) {
  const CallKey call = Send("fail");
  FlipByte(file(), 5);
  store_->Judge();
  FlipByte(file(), 5);
  EXPECT_THAT(Check().damage(), IsEmpty());
  store_->Judge();
  EXPECT_EQ(Marked(), 0);
  EXPECT_EQ(VerdictOf(call).outcome(), v1::OUTCOME_FAIL);
}

TEST_F(DamageTest, RetentionKeepsTheTensorsOfACallThatWaitsAndTakesASpareChunksMarkWithIt) {
  Open({.keep_bytes = 1});
  const CallKey spare = Fill("r", {"pass"}, 1000)[0];
  store_->Judge();
  ++ranks_;
  const CallKey waiting = Send("pass");
  FlipByte(file(), 5);
  FlipByte(file(), 1005);
  store_->Judge();
  Check();
  EXPECT_EQ(Marked(), 2);
  Tidy();
  EXPECT_EQ(Marked(), 1);
  EXPECT_THAT(store_->Tensor(spare), Removed());
  EXPECT_THAT(store_->Tensor(waiting), StatusIs(StatusCode::kDataLoss));
}

TEST_F(DamageTest, DeletingARunForgetsItsDamage) {
  Send("pass");
  FlipByte(file(), 5);
  store_->Judge();
  ASSERT_THAT(store_->housekeeper.Delete("r", /*force=*/false), IsOk());
  EXPECT_THAT(DamagedRuns(*store_->database).value(), IsEmpty());
  EXPECT_THAT(store_->Damage(), IsEmpty());
}

TEST_F(DamageTest, DamageToRecordsIsRememberedUntilACheckFindsNone) {
  Send("pass");
  const std::string key = keys::Prefix(keys::Table::kRunName, 1),
                    name = store_->database->Get(key).value();
  Change([&](Database::Batch& batch) { batch.Delete(key); });
  Check();
  Open();
  EXPECT_THAT(store_->database->Get(keys::kDamagedRecords).value(), HasSubstr("its name"));
  Change([&](Database::Batch& batch) { batch.Put(key, name); });
  Check();
  EXPECT_THAT(store_->database->Get(keys::kDamagedRecords), StatusIs(StatusCode::kNotFound));
}

}  // namespace
}  // namespace probe
