#include "server/replay/scheduler.h"

#include "absl/strings/str_cat.h"
#include "server/shard/summary.h"
#include "tests/support.h"

namespace probe {
namespace {

constexpr int kCalls = 300;

class SchedulerTest : public testing::Test {
 protected:
  void SetUp() override {
    auto batch = FromText<v1::Batch>("dictionary { names { id: 1 text: 'aten::neg' } }");
    for (int i = 1; i <= kCalls; ++i) {
      *batch.add_entries() = FromText<v1::Entry>(
          absl::StrCat("position: ", i, " call { sequence: ", i, " op { name { id: 1 } } }"));
    }
    ASSERT_THAT(writer_->Append(key_, batch), IsOk());
  }

  // A call with one tensor of this shape, a scalar, and values of its own in all that varies by
  // step.
  void Append(int size, double scalar, std::string_view content = "") {
    const int n = ++appended_;
    auto batch = FromText<v1::Batch>(absl::StrCat(
        "entries { position: ", n, " call { sequence: ", n, " op { name { id: 1 } index: ", n,
        " } tensors { shape: ", size, " strides: 1 statistics { max: ", n, " } ", content,
        " } arguments { value { real: ", scalar, " } } } }"));
    ASSERT_THAT(writer_->Append(key_, batch), IsOk());
  }

  std::vector<Scheduler::Lease> Take() { return *scheduler_.Take(absl::ZeroDuration()); }

  // Returns how many calls the worker had.
  size_t Lose(const WorkerEnding& ending) {
    std::vector<Scheduler::Lease> leases = Take();
    const size_t count = leases.size();
    leases.at(0).task.Lost(ending);
    scheduler_.Release(std::move(leases));
    return count;
  }

  void Answer(std::vector<Scheduler::Lease> leases, v1::Outcome outcome) {
    for (Scheduler::Lease& lease : leases) lease.answer.mutable_verdict()->set_outcome(outcome);
    ASSERT_THAT(scheduler_.Complete(std::move(leases)), IsOk());
  }

  // From the running totals, which must agree with a count of the rows.
  v1::Counts Counts() const {
    const v1::Counts totals = Summarise(reader_, Presence(), 1, {})->summary().counts();
    const v1::Counts rows =
        Summarise(reader_, Presence(), 1, FromText<v1::Filter>("steps: 0"))->summary().counts();
    EXPECT_EQ(totals.SerializeAsString(), rows.SerializeAsString());
    return totals;
  }

  TemporaryFolder folder_;
  std::unique_ptr<Database> database_ = *Database::Open(folder_.path());
  StoreReader reader_{*database_};
  std::unique_ptr<StoreWriter> writer_ = *StoreWriter::Create(*database_, reader_);
  Scheduler scheduler_{reader_, *writer_, {}};
  const AttemptKey key_ = *writer_->OpenAttempt(FromText<v1::Hello>("run: 'r'"));
  int appended_ = kCalls;
};

TEST_F(SchedulerTest, ACallThatBreaksAWorkerIsTriedAloneAndThenSkipped) {
  EXPECT_GT(Lose({true, "crashed"}), 1);
  EXPECT_EQ(Lose({true, "hung"}), 1);
  while (Counts().pending() > 0) Answer(Take(), v1::OUTCOME_PASS);
  EXPECT_EQ(std::tuple(Counts().skipped(), Counts().passed()), std::tuple(1, kCalls - 1));
  EXPECT_THAT(reader_.Verdict({key_, 1})->reason(), HasSubstr("hung; it was tried 2 times"));
}

TEST_F(SchedulerTest, AWorkerKilledFromOutsideIsNotHeldAgainstItsCallUnlessItAlwaysIs) {
  for (int kills = 0; kills < 9; ++kills) Lose({false, "was killed"});
  std::vector<Scheduler::Lease> leases = Take();
  ASSERT_EQ(leases.size(), 1);
  EXPECT_FALSE(leases[0].job.second_try());
  Answer(std::move(leases), v1::OUTCOME_FAIL);
  for (int kills = 0; kills < 10; ++kills) Lose({false, "was killed"});
  while (Counts().pending() > 0) Answer(Take(), v1::OUTCOME_PASS);
  EXPECT_EQ(std::tuple(Counts().failed(), Counts().skipped()), std::tuple(1, 1));
}

TEST_F(SchedulerTest, NoVerdictFromBeforeARecheckSurvivesIt) {
  EXPECT_THAT(writer_->notices().OfRun(1).value(), testing::IsEmpty());
  Answer(Take(), v1::OUTCOME_FAIL);
  const std::vector<stored::Notice> notices = writer_->notices().OfRun(1).value();
  ASSERT_EQ(notices.size(), 1);
  EXPECT_EQ(notices[0].failure().op(), "aten::neg");
  std::vector<Scheduler::Lease> in_flight = Take();
  const uint64_t judged = Counts().failed();
  EXPECT_EQ(scheduler_.Recheck(*reader_.FindRun("r"), {}).value_or(0), judged);
  Answer(std::move(in_flight), v1::OUTCOME_FAIL);
  EXPECT_EQ(Counts().pending(), kCalls);
  while (Counts().pending() > 0) Answer(Take(), v1::OUTCOME_PASS);
  EXPECT_EQ(std::tuple(Counts().failed(), Counts().passed()), std::tuple(0, kCalls));
  EXPECT_THAT(Take(), testing::IsEmpty());
  EXPECT_THAT(writer_->notices().OfRun(1).value(), testing::IsEmpty());
}

TEST_F(SchedulerTest, ACallWithNoBytesIsJudgedOnceForAllThatAreLikeIt) {
  Answer(Take(), v1::OUTCOME_SKIP);
  while (Counts().pending() > 0) ASSERT_THAT(Take(), testing::IsEmpty());

  const auto queues = [&](int size, double scalar, std::string_view content = "") {
    Append(size, scalar, content);
    const bool queued = Counts().pending() == 1;
    Answer(Take(), v1::OUTCOME_SKIP);
    return queued;
  };
  EXPECT_TRUE(queues(2, 0.1));
  EXPECT_FALSE(queues(2, 0.2));
  EXPECT_TRUE(queues(2, 0));
  EXPECT_TRUE(queues(3, 0.1));
  EXPECT_TRUE(queues(2, 0.1, "content {}"));
  EXPECT_TRUE(queues(2, 0.1, "content {}"));

  // A recheck forgets them, and a failure is never taken as known.
  EXPECT_EQ(scheduler_.Recheck(*reader_.FindRun("r"), {}).value_or(0), appended_);
  while (Counts().pending() > 0) Answer(Take(), v1::OUTCOME_FAIL);
  EXPECT_EQ(Counts().failed(), appended_);
  EXPECT_TRUE(queues(2, 0.1));
}

}  // namespace
}  // namespace probe
