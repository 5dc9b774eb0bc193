// One opening of RocksDB, with probe's settings. Only Database uses it.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include <rocksdb/db.h>

#include "absl/status/statusor.h"

namespace probe {

// Thread-safe. Once it has met a full disk it takes no more writes, and a new one must be opened.
class Engine {
 public:
  enum class Mode {
    kWrite,
    // Writes nothing, and so opens on a full disk.
    kRead,
    // Likewise, but a log that is damaged before its end is an error, and not just cut short there.
    kInspect,
  };

  // ResourceExhausted if the disk is full; DataLoss if the files are damaged.
  static absl::StatusOr<std::shared_ptr<Engine>> Open(const std::string& store, Mode mode);
  ~Engine();

  // RocksDB deletes files whose names look like its own, so it gets a folder to itself.
  static std::string Folder(const std::string& store) { return store + "/db"; }

  rocksdb::DB& db() const { return *db_; }
  rocksdb::ColumnFamilyHandle* records() const { return families_[0]; }
  rocksdb::ColumnFamilyHandle* chunks() const { return families_[1]; }
  const std::vector<rocksdb::ColumnFamilyHandle*>& families() const { return families_; }

  bool read_only() const { return read_only_; }
  // ResourceExhausted unless it takes writes.
  absl::Status Writable() const;
  // For the outcome of whatever writes: notes a full disk.
  absl::Status Wrote(const rocksdb::Status& status);

 private:
  explicit Engine(bool read_only) : read_only_(read_only) {}

  const bool read_only_;
  std::atomic<bool> full_ = false;
  std::unique_ptr<rocksdb::DB> db_;
  std::vector<rocksdb::ColumnFamilyHandle*> families_;
};

absl::Status FromRocksDb(const rocksdb::Status& status);

absl::Status StoreInUse(const std::string& store);

}  // namespace probe
