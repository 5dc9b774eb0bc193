// The copy that a backup makes, and its restoration.

#include "common/backup/backup_folder.h"
#include "common/base/files.h"
#include "tests/server/store_fixture.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;

using BackupTest = StoreTest;

TEST_F(BackupTest, ACopyKeepsHolesAndTakesNoNameThatLeavesItsFolder) {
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

TEST_F(BackupTest, WhatCannotBeReadIsAnErrorOrIsPassedOver) {
  const fs::path file = folder_.path() + "/short";
  ASSERT_THAT(WriteFile(file, "abc"), IsOk());
  for (const auto& [path, readable] : std::map<fs::path, std::string>{
           {file, std::string("abc\0\0", 5)}, {folder_.path() + "/gone", ""}, {path(), ""}}) {
    std::string read;
    const auto take = [&](uint64_t, std::string_view bytes) {
      read += bytes;
      return absl::OkStatus();
    };
    EXPECT_FALSE(ReadBlocks(path, 5, take).ok()) << path;
    EXPECT_THAT(ReadBlocks(path, 5, take, Unreadable::kIsPassedOver), IsOk()) << path;
    EXPECT_EQ(read, readable);
  }
}

}  // namespace
}  // namespace probe
