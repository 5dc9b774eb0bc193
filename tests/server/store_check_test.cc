// The damage that a check of the store finds.

#include "server/admin/store_check.h"

#include "absl/strings/str_cat.h"
#include "tests/server/store_fixture.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using keys::Table;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

using StoreCheckTest = StoreTest;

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

TEST_F(StoreCheckTest, TheCheckFindsDamageToChunkFiles) {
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

TEST_F(StoreCheckTest, TheCheckFindsEachKindOfRecordThatIsMissingOrWrong) {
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

TEST_F(StoreCheckTest, TheCheckFindsAFlippedByteInATableWhetherOrNotTheStoreIsOpen) {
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

TEST_F(StoreCheckTest, TheCheckFindsAFlippedByteInTheLogOfAKilledServer) {
  Fill("r", std::vector<std::string>(100, "pass"), 1000);
  const std::string killed = Killed();
  EXPECT_EQ(CheckStoppedStore(killed)->calls(), 100);
  FlipByte(Largest(killed + "/db", ".log"), 5000);
  EXPECT_EQ(FirstDamageIn(killed), "database");
}

}  // namespace
}  // namespace probe
