// A store is aged by hand into all that earlier formats did differently, and is then migrated.
// test_released_store.py opens the stores that earlier releases really wrote.

#include "server/store/migration.h"

#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "server/admin/store_check.h"
#include "tests/server/power_cut.h"
#include "tests/server/store_fixture.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using keys::Table;

constexpr uint64_t kSteps = 3;
constexpr size_t kTensorBytes = 300'000;

class MigrationTest : public StoreTest {
 protected:
  // Two runs of two ranks. Each rank has a call in each step, and one reading, which is NaN.
  void SetUp() override {
    for (const char* run : {"a", "b"}) {
      for (const uint32_t number : {0, 1}) {
        TestRank rank(*store_, run, number);
        for (uint64_t step = 0; step < kSteps; ++step) {
          calls_.push_back(rank.Send("pass", NoiseOf(calls_.size(), kTensorBytes), step).value());
        }
        rank.Finish();
      }
    }
    store_->Judge();
    for (const char* run : {"a", "b"}) Age(store_->reader.FindRun(run).value());
    Change([](Database::Batch& batch) { batch.Put(keys::kFormat, "1"); });
    store_.reset();
    fs::remove_all(ChunkFolder(path()));
  }

  void Age(stored::Run run) {
    Change([&](Database::Batch& batch) {
      run.clear_started_unix_micros();
      batch.Put(keys::Run(run.name()), run);
      ChunkReader file(*store_->database, run.id());
      const std::vector<PlacedChunk> chunks = ChunksFrom(*store_->database, run.id(), 0).value();
      for (const PlacedChunk& chunk : chunks) {
        const std::string_view digest = View(chunk.digest);
        batch.DeleteChunkEntry(keys::ChunkPlace(run.id(), digest));
        batch.PutChunkEntry(absl::StrCat(keys::Chunks(run.id()), digest),
                            std::string(file.Read(digest).value()));
      }
      const std::vector<stored::Attempt> records = store_->reader.Attempts(run.id()).value();
      for (const stored::Attempt& record : records) {
        stored::Attempt old;
        *old.mutable_attempt() = record.attempt();
        old.mutable_attempt()->set_records(1);
        const AttemptKey key{run.id(), record.attempt().rank(), 0};
        batch.Put(keys::Attempt(key), old);
        batch.Put(keys::Call(Table::kCall, {key, 99}), FromText<v1::Call>(R"(
            kind: KIND_MONITORING sequence: 99 step: 8 op { name { id: 1 } }
            monitoring { readings { stream: STREAM_UNREDUCED_GRADIENT name { id: 1 } elements: 4
                                    statistics { nan_count: 1 } } })"));
      }
    });
  }

  void ExpectWholeOnceMigrated(const std::string& folder) const {
    const OpenStore store(folder);
    ASSERT_THAT(MigrateStore(*store.database, store.reader, *store.writer), IsOk());
    EXPECT_FALSE(store.database->needs_migration());
    EXPECT_THAT(store.Damage(), testing::IsEmpty());
    for (size_t i = 0; i < calls_.size(); ++i) {
      EXPECT_TRUE(store.Tensor(calls_[i]).value() == NoiseOf(i, kTensorBytes)) << i;
      const stored::Attempt record = store.reader.Attempt(calls_[i].attempt).value();
      EXPECT_EQ(std::tuple(record.calls(), record.last_sequence(), record.last_step(),
                           record.step_before_last(), record.attempt().records()),
                std::tuple(kSteps, kSteps, kSteps - 1, kSteps - 2, 0));
      EXPECT_EQ(std::tuple(record.monitored().readings(), record.monitored().non_finite_records()),
                std::tuple(1, 1));
      EXPECT_GE(record.updated_unix_seconds(), record.attempt().started_unix_seconds());
    }
    EXPECT_GT(store.reader.FindRun("a")->started_unix_micros(), 0);
  }

  std::vector<CallKey> calls_;
};

TEST_F(MigrationTest, APowerCutAtAnyMomentLosesNothing) {
  const fs::path root = folder_.path() + "/watched";
  fs::create_directory(root);
  std::mt19937 random = SeededRandom();
  std::vector<fs::path> cuts;
  bool migrating = false;
  std::optional<PowerCuts> power;
  power.emplace(PowerCuts::Options{
      .root = root, .before_sync = [&] {
        if (!migrating) return;
        // With luck a cut also keeps what was not synced, as a killed server does.
        for (std::mt19937* luck : {&random, static_cast<std::mt19937*>(nullptr)}) {
          power->Cut(cuts.emplace_back(absl::StrCat(folder_.path(), "/cut", cuts.size())), luck);
        }
      }});
  fs::copy(path(), root, fs::copy_options::recursive);
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    ASSERT_THAT(SyncPath(entry.path()), IsOk());
  }
  ASSERT_THAT(SyncPath(root), IsOk());
  power->Between([&] { migrating = true; });
  ExpectWholeOnceMigrated(root);
  power->Between([&] { migrating = false; });
  EXPECT_GE(cuts.size(), 12);
  for (const fs::path& cut : cuts) ExpectWholeOnceMigrated(cut);
}

TEST_F(MigrationTest, ADamagedRecordIsReportedAndTheRestOpens) {
  Open();
  Change([&](Database::Batch& batch) { batch.Put(keys::Call(Table::kCall, calls_[0]), "\xff"); });
  ASSERT_THAT(MigrateStore(*store_->database, store_->reader, *store_->writer), IsOk());
  EXPECT_THAT(store_->Damage(), testing::Contains("record"));
  EXPECT_TRUE(store_->Tensor(calls_[1]).value() == NoiseOf(1, kTensorBytes));
}

TEST_F(MigrationTest, TensorsOfFormatOneAreNotCalledMissingInAStoppedStore) {
  EXPECT_THAT(CheckStoppedStore(path()), StatusIs(absl::StatusCode::kFailedPrecondition,
                                                  testing::HasSubstr("start probe-server")));
  ExpectWholeOnceMigrated(path());
  EXPECT_THAT(CheckStoppedStore(path())->damage(), testing::IsEmpty());
}

}  // namespace
}  // namespace probe
