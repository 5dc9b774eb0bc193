// Which job an upload belongs to, and which job a name means.

#include "server/store/jobs.h"

#include "common/record/jobs.h"
#include "tests/server/store_fixture.h"

namespace probe {
namespace {

struct Process {
  std::string key;
  uint32_t rank = 0;
  bool key_may_repeat = false;
  absl::Duration started_ago = absl::ZeroDuration();
  bool from_spool = false;
};

class JobsTest : public StoreTest {
 protected:
  // Returns the store's id of the job that the process has joined.
  uint32_t Join(const Process& process, const std::string& run = "r") {
    v1::Hello hello;
    hello.set_run(run);
    hello.set_rank(process.rank);
    hello.set_token(NoiseOf(++seed_, 16));
    hello.set_relayed(process.from_spool);
    hello.mutable_environment()->set_pid(seed_);
    v1::Launch& launch = *hello.mutable_environment()->mutable_launch();
    launch.set_key(process.key);
    launch.set_key_may_repeat(process.key_may_repeat);
    launch.set_started_unix_micros(absl::ToUnixMicros(absl::Now() - process.started_ago));
    return store_->writer->OpenAttempt(hello).value().run;
  }

  uint32_t Meant(const std::string& name) const { return store_->reader.FindRun(name)->id(); }
};

TEST_F(JobsTest, TheRanksAndRestartsOfALaunchShareAJobAndTheNameMeansTheLatest) {
  const uint32_t first = Join({"a"});
  EXPECT_EQ(Join({"a", 1}), first);
  const uint32_t second = Join({"b"});
  EXPECT_NE(second, first);
  EXPECT_EQ(Join({"a"}), first);
  Open();
  EXPECT_EQ(Meant("r"), second);
  EXPECT_EQ(Meant(JobNameOf(store_->reader.RunWithId(first).value())), first);
  EXPECT_THAT(store_->Damage(), testing::IsEmpty());
}

TEST_F(JobsTest, WhereKeysRepeatARankThatStartsAgainBeginsANewJob) {
  const uint32_t first = Join({"a", 0, true});
  EXPECT_EQ(Join({"a", 1, true}), first);
  const uint32_t second = Join({"a", 1, true});
  EXPECT_NE(second, first);
  EXPECT_EQ(Join({"a", 0, true}), second);
}

TEST_F(JobsTest, WhereKeysRepeatARankDoesNotFillTheHoleInYesterdaysJob) {
  const uint32_t yesterday = Join({"a", 0, true, absl::Hours(24)});
  EXPECT_NE(Join({"a", 1, true}), yesterday);
}

TEST_F(JobsTest, ASlowClockDoesNotHideALiveJobButAnOldSpoolStaysOld) {
  Join({"a"});
  const uint32_t slow = Join({"b", 0, false, absl::Hours(24)});
  Join({"c", 0, false, absl::Hours(1), true});
  EXPECT_EQ(Meant("r"), slow);
}

TEST_F(JobsTest, RunsWhoseNamesBeginAlikeOrLookLikeJobsStayApart) {
  const uint32_t plain = Join({"a"}), longer = Join({"b"}, "r2"), odd = Join({"c"}, "r@0123abcd");
  EXPECT_EQ(Meant("r"), plain);
  EXPECT_EQ(Meant("r2"), longer);
  EXPECT_EQ(Meant("r@0123abcd"), odd);
  EXPECT_THAT(store_->reader.FindRun("r@ffffffff"),
              StatusIs(absl::StatusCode::kNotFound, HasSubstr("has no job ffffffff")));
}

TEST_F(JobsTest, AnUploadThatNamesNoLaunchGoesToJobZero) {
  const uint32_t unlaunched = Join({""});
  EXPECT_NE(Join({"a"}), unlaunched);
  EXPECT_EQ(Join({""}), unlaunched);
  EXPECT_EQ(Meant(JobName("r", kUnlaunchedJob)), unlaunched);
}

}  // namespace
}  // namespace probe
