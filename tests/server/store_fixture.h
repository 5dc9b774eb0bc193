// What the tests of a store's upkeep share.
#pragma once

#include <filesystem>
#include <fstream>

#include "tests/server/open_store.h"
#include "tests/support.h"

namespace probe {

inline constexpr uint64_t kMiB = 1 << 20;

inline auto Removed() { return StatusIs(absl::StatusCode::kNotFound, kTensorsRemoved); }

inline void FlipByte(const std::filesystem::path& path, uint64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
  ASSERT_TRUE(
      file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1)).flush());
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
    std::filesystem::copy(path(), copy, std::filesystem::copy_options::recursive);
    return copy;
  }

  std::string path() const { return folder_.path() + "/store"; }
  uint64_t ChunkBytes() const { return BytesOnDisk(ChunkFolder(path())); }

  TemporaryFolder folder_;
  std::unique_ptr<OpenStore> store_ = std::make_unique<OpenStore>(path());
  uint64_t seed_ = 1000;
};

}  // namespace probe
