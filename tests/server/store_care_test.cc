// The quota, retention, deletion, backup and the store check.

#include <fstream>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/backup_folder.h"
#include "common/files.h"
#include "common/quantities.h"
#include "server/admin/store_check.h"
#include "server/query/listing.h"
#include "tests/server/open_store.h"
#include "tests/support.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using keys::Table;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint64_t kMiB = 1 << 20;

auto Removed() { return StatusIs(StatusCode::kNotFound, kTensorsRemoved); }

void FlipByte(const fs::path& path, uint64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
  ASSERT_TRUE(
      file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1)).flush());
}

fs::path Largest(const fs::path& folder, const std::string& extension) {
  fs::path largest;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != extension) continue;
    if (largest.empty() || entry.file_size() > fs::file_size(largest)) largest = entry.path();
  }
  return largest;
}

std::string FirstDamageIn(const std::string& folder) {
  const v1::CheckStoreResponse report = CheckStoppedStore(folder).value();
  return report.damage().empty() ? "" : report.damage(0).kind();
}

class StoreTest : public testing::Test {
 protected:
  void Open(const StoreLimits& limits = {}) {
    store_.reset();
    store_ = std::make_unique<OpenStore>(path(), limits);
  }

  // A finished run with a call for each operator, whose tensors are all different.
  std::vector<CallKey> Fill(const std::string& run, const std::vector<std::string>& ops,
                            size_t bytes = kMiB) {
    TestRank rank(*store_, run);
    std::vector<CallKey> calls;
    calls.reserve(ops.size());
    for (const std::string& op : ops)
      calls.push_back(rank.Send(op, NoiseOf(++seed_, bytes)).value());
    rank.Finish();
    return calls;
  }

  void Tidy(absl::Duration later = absl::ZeroDuration()) {
    ASSERT_THAT(store_->housekeeper.Tidy(absl::Now() + later), IsOk());
  }

  void Change(absl::FunctionRef<void(Database::Batch&)> change) {
    Database::Batch batch(*store_->database);
    change(batch);
    ASSERT_THAT(store_->database->Write(batch), IsOk());
  }

  // A copy of the store, as a killed server would leave it.
  std::string Killed() const {
    std::string copy = folder_.path() + "/killed";
    fs::copy(path(), copy, fs::copy_options::recursive);
    return copy;
  }

  std::string path() const { return folder_.path() + "/store"; }
  uint64_t ChunkBytes() const { return BytesOnDisk(ChunkFolder(path())); }

  TemporaryFolder folder_;
  std::unique_ptr<OpenStore> store_ = std::make_unique<OpenStore>(path());
  uint64_t seed_ = 1000;
};

TEST(QuantitiesTest, SizesAndAgesAreReadAsPeopleTypeThem) {
  for (const auto& [text, bytes] : std::map<std::string, uint64_t>{{"4096", 4096},
                                                                   {"500GiB", 500ULL << 30},
                                                                   {"2T", 2ULL << 40},
                                                                   {" 1.5 tb ", 1'500'000'000'000},
                                                                   {"20Gi", 20ULL << 30},
                                                                   {"64m", 64 << 20},
                                                                   {"10kB", 10'000},
                                                                   {"0", 0}}) {
    EXPECT_EQ(ParseBytes(text).value_or(1), bytes) << text;
  }
  for (const char* text :
       {"", "GiB", "-1G", "1,5G", "1.5", "5 G 2", "1e3", "9999999P", "10%", "1.2.3G"}) {
    EXPECT_THAT(ParseBytes(text), StatusIs(StatusCode::kInvalidArgument, HasSubstr("500GiB")))
        << text;
  }
  for (const auto& [text, minutes] : std::map<std::string, int>{{"7d", 10080},
                                                                {"12H", 720},
                                                                {"1d 12h", 2160},
                                                                {"90 minutes", 90},
                                                                {"30m", 30},
                                                                {"0.5w", 5040},
                                                                {"60s", 1}}) {
    EXPECT_EQ(ParseAge(text).value_or(absl::ZeroDuration()), absl::Minutes(minutes)) << text;
  }
  for (const char* text : {"", "7", "0d", "-1d", "3M", "3months", "100ms", "1d12", "1d,"}) {
    EXPECT_THAT(ParseAge(text), StatusIs(StatusCode::kInvalidArgument)) << text;
  }
  EXPECT_EQ(absl::StrCat(BytesText(1023), ";", BytesText(1536), ";", BytesText(kMiB - 1), ";",
                         BytesText(500ULL << 30)),
            "1023 B;1.5 KiB;1.0 MiB;500 GiB");
}

TEST_F(StoreTest, TheQuotaRefusesUploadsUntilARunIsDeletedAndKeepsWhatItLetIn) {
  Open({.disk = {.quota_bytes = 8 * kMiB}});
  Fill("old", {"pass", "pass", "pass", "pass"});
  TestRank rank(*store_, "new");
  std::vector<CallKey> taken;
  absl::StatusOr<CallKey> sent;
  while ((sent = rank.Send("pass", NoiseOf(++seed_, kMiB))).ok()) taken.push_back(*sent);
  const auto refused = StatusIs(StatusCode::kResourceExhausted, HasSubstr("quota is 8.0 MiB"));
  EXPECT_THAT(sent, refused);
  EXPECT_THAT(rank.Connect(*store_), refused);
  EXPECT_EQ(taken.size(), 4);
  for (const CallKey& call : taken) EXPECT_THAT(store_->Tensor(call), IsOk());
  store_->Judge();

  ASSERT_THAT(store_->housekeeper.Delete("old", false), IsOk());
  EXPECT_EQ(store_->writer->disk().Use().refusal, "");
  ASSERT_THAT(rank.Connect(*store_), IsOk());
  EXPECT_THAT(rank.Send("pass", NoiseOf(++seed_, kMiB)), IsOk());
}

TEST_F(StoreTest, TheQuotaHoldsCallsWithNoTensorsToo) {
  Open({.disk = {.quota_bytes = kMiB}});
  TestRank rank(*store_, "r");
  const std::string op(2000, 'x');
  for (int calls = 0; rank.Send(op, "").ok(); ++calls) ASSERT_LT(calls, 2000);
  EXPECT_THAT(store_->writer->disk().Use().refusal, HasSubstr("quota"));
  Tidy();
  EXPECT_EQ(store_->database->LogBytes(), 0);
}

TEST_F(StoreTest, NothingIsRemovedByDefault) {
  const auto calls = Fill("r", {"pass"});
  store_->Judge();
  Tidy(absl::Hours(100'000));
  EXPECT_THAT(store_->Tensor(calls[0]), IsOk());
}

TEST_F(StoreTest, ByAgeOnlyTensorsThatNoFindingOrPendingCallNamesGo) {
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

TEST_F(StoreTest, ARunThatGetsCallsDuringASweepIsNotDeleted) {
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
  Retention retention({*store_->database, store_->reader, *store_->writer, store_->presence},
                      {.keep_runs = absl::Hours(1)}, upload_meanwhile, stop);
  ASSERT_THAT(retention.Sweep(absl::Now() + absl::Hours(2)), IsOk());
  EXPECT_THAT(deleted, testing::ElementsAre(1));
}

TEST_F(StoreTest, TheCallsOfALongRunAgeOneByOne) {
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

TEST_F(StoreTest, BySizePassingTensorsGoFirstAndThenWholeRunsButNotTheNewest) {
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

TEST_F(StoreTest, ABacklogOfCallsCostsNoOldRunItsFailures) {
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

TEST_F(StoreTest, ALiveRankKeepsItsLatestStepsAndIsToldToSendTheRestAgain) {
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

TEST_F(StoreTest, ACollectiveKeepsItsTensorsForTheSlowestRank) {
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

TEST_F(StoreTest, WhatArrivesOrIsRecheckedDuringASweepKeepsItsTensors) {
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

TEST_F(StoreTest, ThinningInPartsAgreesWithAPlainModel) {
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

TEST_F(StoreTest, ARecheckKeepsTheVerdictsOfCallsThatLostTheirTensors) {
  Open({.keep_bytes = 1});
  const auto calls = Fill("r", {"pass", "fail", "pass"}, 1000);
  store_->Judge();
  Tidy();
  uint64_t kept = 0;
  EXPECT_EQ(store_->scheduler.Recheck(*store_->reader.FindRun("r"), {}, &kept).value(), 1);
  EXPECT_EQ(kept, 2);
  EXPECT_EQ(store_->reader.Verdict(calls[0])->outcome(), v1::OUTCOME_PASS);
  store_->Judge();
  const auto by_verdict = FromText<v1::ListResultsRequest>("order: ORDER_JUDGED");
  EXPECT_EQ(ListPage(store_->reader, 1, by_verdict)->results_size(), 3);
  EXPECT_THAT(store_->Damage(), IsEmpty());
}

TEST_F(StoreTest, ChunksThatWereRemovedBeforeACrashAreFreedAfterIt) {
  Fill("r", {"pass"});
  store_->writer->Watch(1);
  ASSERT_THAT(store_->writer->RemoveChunks(1, *ChunksFrom(*store_->database, 1, 0)), IsOk());
  Open();
  EXPECT_GE(ChunkBytes(), kMiB);
  Tidy();
  EXPECT_LT(ChunkBytes(), 16 << 10);
}

TEST_F(StoreTest, DeletingFreesTheRoomOfTensorsAndOfRecordsAndSparesOtherRuns) {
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

TEST_F(StoreTest, ARunThatIsDeletedUnderUploadsWorkersAndRechecksLeavesNothing) {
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

TEST_F(StoreTest, ADeletionThatACrashInterruptedIsFinishedAtTheNextStart) {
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

TEST_F(StoreTest, RetentionWaitsForABackup) {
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

TEST_F(StoreTest, TheCheckFindsDamageToChunkFiles) {
  Fill("r", {"pass", "fail"});
  EXPECT_THAT(store_->Damage(), IsEmpty());
  const fs::path file = ChunkPath(path(), 1);
  const auto first = [&] {
    const auto damage = CheckStore(*store_->database, [] { return false; })->damage();
    return damage.size() != 1 ? ""
                              : absl::StrCat(damage[0].run(), damage[0].count(), damage[0].first());
  };
  FlipByte(file, kMiB + 5);
  EXPECT_THAT(first(), testing::ContainsRegex("^r1.*damaged at byte 1048576"));
  FlipByte(file, kMiB + 5);
  fs::resize_file(file, 2 * kMiB - 1);
  EXPECT_THAT(first(), testing::ContainsRegex("^r1.*cut short"));
  fs::remove(file);
  EXPECT_THAT(first(), testing::ContainsRegex("^r8.*cannot open"));
}

TEST_F(StoreTest, TheCheckFindsEachKindOfRecordThatIsMissingOrWrong) {
  const CallKey judged = Fill("r", {"fail", "pass"}, 1000)[0];
  store_->Judge();
  Fill("queued", {"pass"}, 1000);
  EXPECT_THAT(store_->Damage(), IsEmpty());
  const auto first_of = [&](Table table) {
    std::pair<std::string, std::string> found;
    EXPECT_THAT(store_->database->Scan(keys::Prefix(table), "",
                                       [&](auto key, auto value) {
                                         found = {std::string(key), std::string(value)};
                                         return false;
                                       }),
                IsOk());
    return found;
  };
  for (const auto& [table, kind] : std::map<Table, std::string>{{Table::kName, "missing_name"},
                                                                {Table::kRunName, "missing_name"},
                                                                {Table::kTally, "totals"},
                                                                {Table::kResult, "result"},
                                                                {Table::kVerdict, "queue"},
                                                                {Table::kQueue, "queue"},
                                                                {Table::kCall, "totals"},
                                                                {Table::kAttempt, "record"},
                                                                {Table::kRun, "stray"}}) {
    const auto [key, value] = first_of(table);
    Change([&](Database::Batch& batch) { batch.Delete(key); });
    EXPECT_THAT(store_->Damage(), Contains(kind)) << static_cast<char>(table);
    Change([&](Database::Batch& batch) { batch.Put(key, value); });
  }

  const auto [key, value] = first_of(Table::kTally);
  stored::Tally tally = *ParseStored<stored::Tally>(value);
  tally.set_calls(2);
  Change([&](Database::Batch& batch) {
    batch.Put(key, tally);
    batch.DeleteChunkEntry(
        keys::ChunkPlace(1, store_->reader.Call(judged)->tensors(0).content().digests()));
  });
  EXPECT_THAT(store_->Damage(), ElementsAre("missing_chunk", "totals"));
}

TEST_F(StoreTest, TheCheckFindsAFlippedByteInATableWhetherOrNotTheStoreIsOpen) {
  Fill("r", std::vector<std::string>(100, "pass"), 1000);
  EXPECT_THAT(CheckStoppedStore(path()),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("in use")));
  Open();
  store_->Judge();  // Its blocks are in the cache now.
  FlipByte(Largest(path() + "/db", ".sst"), 100);
  EXPECT_EQ(FirstDamageIn(Killed()), "database");
  EXPECT_THAT(store_->Damage(), Contains("database"));
  EXPECT_THAT(CheckStoppedStore(folder_.path()),
              StatusIs(StatusCode::kNotFound, HasSubstr("no store")));
}

TEST_F(StoreTest, TheCheckFindsAFlippedByteInTheLogOfAKilledServer) {
  Fill("r", std::vector<std::string>(100, "pass"), 1000);
  const std::string killed = Killed();
  EXPECT_EQ(CheckStoppedStore(killed)->calls(), 100);
  FlipByte(Largest(killed + "/db", ".log"), 5000);
  EXPECT_EQ(FirstDamageIn(killed), "database");
}

TEST_F(StoreTest, ACopyKeepsHolesAndTakesNoNameThatLeavesItsFolder) {
  const fs::path backup = folder_.path() + "/backup", restored = folder_.path() + "/restored";
  const std::string block = NoiseOf(1, 100) + std::string(kMiB - 200, '\0') + NoiseOf(2, 100);
  {
    const auto copy = StoreCopy::Create(backup).value();
    for (const std::string name : {"../x", "/x", "db/../../x", "db/..", "db/", "x"}) {
      EXPECT_THAT(copy->Begin(FromText<v1::StoreFile>("name: '" + name + "'")),
                  StatusIs(StatusCode::kDataLoss));
    }
    ASSERT_THAT(copy->Begin(FromText<v1::StoreFile>("name: 'chunks/1' size_bytes: 9000000")),
                IsOk());
    ASSERT_THAT(copy->Write(3 * kMiB, block), IsOk());
    EXPECT_THAT(RestoreBackup(backup, restored),
                StatusIs(StatusCode::kDataLoss, HasSubstr("never finished")));
    ASSERT_THAT(copy->Finish(StoreCopy::As::kBackup), IsOk());
  }
  EXPECT_THAT(Database::Open(backup),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("probe restore")));
  EXPECT_THAT(RestoreBackup(backup, path()), StatusIs(StatusCode::kAlreadyExists));
  EXPECT_EQ(RestoreBackup(backup, restored).value(), 8192);
  EXPECT_TRUE(*ReadFile(restored / "chunks/1") ==
              std::string(3 * kMiB, '\0') + block + std::string(9'000'000 - 4 * kMiB, '\0'));

  fs::remove_all(restored);
  FlipByte(backup / "chunks/1", 8'000'000);
  EXPECT_THAT(RestoreBackup(backup, restored),
              StatusIs(StatusCode::kDataLoss, HasSubstr("chunks/1")));
  EXPECT_TRUE(fs::is_empty(restored));
  ASSERT_THAT(WriteFile(backup / kBackupListName, "version: 2 novelty: 1"), IsOk());
  EXPECT_THAT(RestoreBackup(backup, restored),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("newer probe")));
}

}  // namespace
}  // namespace probe
