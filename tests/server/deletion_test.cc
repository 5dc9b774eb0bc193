// Deleting a run.

#include <thread>

#include "absl/strings/escaping.h"
#include "tests/server/store_fixture.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

using DeletionTest = StoreTest;

TEST_F(DeletionTest, DeletingFreesTheRoomOfTensorsAndOfRecordsAndSparesOtherRuns) {
  const auto kept = Fill("kept", {"fail"}, 1000);
  {
    TestRank rank(*store_, "gone");
    for (int i = 0; i < 500; ++i)
      ASSERT_THAT(rank.Send(absl::BytesToHexString(NoiseOf(i, 1000)), NoiseOf(i, 10'000)), IsOk());
    rank.Finish();
  }
  Open();
  ChunkReader holder(*store_->database, 2);  // It keeps the file open.
  ASSERT_THAT(holder.Read(View(DigestOf(NoiseOf(0, 10'000)))), IsOk());
  const uint64_t before = BytesOnDisk(path());
  EXPECT_GT(BytesOnDisk(path() + "/db"), 2 * kMiB);
  EXPECT_NEAR(store_->housekeeper.Delete("gone", false).value(), before, 0.1 * before);
  EXPECT_LT(BytesOnDisk(path()), kMiB / 2);
  EXPECT_THAT(store_->Runs(), ElementsAre("kept"));
  store_->Judge();
  EXPECT_EQ(store_->reader.Verdict(kept[0])->outcome(), v1::OUTCOME_FAIL);
  EXPECT_THAT(store_->Damage(), IsEmpty());
  EXPECT_THAT(store_->housekeeper.Delete("gone", false), StatusIs(StatusCode::kNotFound));
}

TEST_F(DeletionTest, ARunThatIsDeletedUnderUploadsWorkersAndRechecksLeavesNothing) {
  for (int round = 0; round < 5; ++round) {
    TestRank first(*store_, "r", 0), second(*store_, "r", 1);
    const stored::Run run = *store_->reader.FindRun("r");
    EXPECT_THAT(store_->housekeeper.Delete("r", false),
                StatusIs(StatusCode::kFailedPrecondition, HasSubstr("--force")));
    ASSERT_TRUE(first.Send("pass", NoiseOf(0, 1000)).ok() && first.Acknowledge().ok());
    std::vector<Scheduler::Lease> held = *store_->scheduler.Take(absl::ZeroDuration());
    std::atomic<int> sent = 0;
    const auto stream = [&](TestRank& rank) {
      absl::Status status;
      while (status.ok()) {
        const int seed = ++sent;
        status = rank.Send("pass", NoiseOf(seed, 1000)).status();
        if (status.ok() && seed % 5 == 0) status = rank.Acknowledge().status();
      }
      EXPECT_THAT(status, StatusIs(StatusCode::kAborted, HasSubstr("deleted")));
    };
    {
      const std::jthread a(stream, std::ref(first)), b(stream, std::ref(second));
      const std::jthread worker([&] {
        while (store_->scheduler.Recheck(run, {}).ok()) store_->Judge();
      });
      while (sent < 20 * (round + 1)) std::this_thread::yield();
      ASSERT_THAT(store_->housekeeper.Delete("r", true), IsOk());
    }
    store_->scheduler.Release(std::move(held));
    store_->Judge();
    EXPECT_EQ(store_->scheduler.problem(), "");
    EXPECT_THAT(store_->Runs(), IsEmpty());
    EXPECT_THAT(store_->Damage(), IsEmpty());
    EXPECT_THAT(ChunksFrom(*store_->database, run.id(), 0).value(), IsEmpty());
    EXPECT_TRUE(fs::is_empty(ChunkFolder(path())));
  }
}

TEST_F(DeletionTest, ADeletionThatACrashInterruptedIsFinishedAtTheNextStart) {
  for (const int steps : {1, 2, 3}) {
    const uint32_t run = Fill("r", {"pass"})[0].attempt.run;
    ASSERT_THAT(store_->writer->deleted().Begin(run), IsOk());
    if (steps > 1) ASSERT_THAT(store_->writer->deleted().FreeChunks(run), IsOk());
    if (steps > 2) ASSERT_THAT(store_->writer->EraseRun(run), IsOk());
    Open();
    EXPECT_THAT(store_->Damage(), IsEmpty());
    Tidy();
    EXPECT_THAT(store_->Runs(), IsEmpty());
    EXPECT_TRUE(fs::is_empty(ChunkFolder(path())));
  }
}

}  // namespace
}  // namespace probe
