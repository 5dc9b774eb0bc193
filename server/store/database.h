// RocksDB, set up for probe, behind an interface of statuses and messages.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "google/protobuf/message_lite.h"

namespace rocksdb {
class Snapshot;
class WriteBatch;
}  // namespace rocksdb

namespace probe {

class Engine;

// docs/storage.md lists the formats. MigrateStore brings a store of an earlier one up to this.
inline constexpr int kStoreFormat = 4;

// Thread-safe. Holds two maps: records, and entries that lead to chunks. Once it has met a full
// disk, writes give ResourceExhausted until Recover succeeds; reads go on.
class Database {
 public:
  // Changes that are applied together or not at all. Make it before reading what they depend on:
  // one that was made before a recovery is refused.
  class Batch {
   public:
    explicit Batch(const Database& database);
    ~Batch();
    void Put(std::string_view key, std::string_view value);
    void Put(std::string_view key, const google::protobuf::MessageLite& value);
    void Delete(std::string_view key);
    void DeletePrefix(const std::string& prefix);
    void PutChunkEntry(std::string_view key, std::string_view value);
    void DeleteChunkEntry(std::string_view key);
    void DeleteChunkEntries(const std::string& prefix);

   private:
    friend class Database;
    const std::shared_ptr<Engine> engine_;
    const std::unique_ptr<rocksdb::WriteBatch> batch_;
    std::string scratch_;
  };

  // Creates the store if `folder` has none. Says so plainly if another process has it, or if a
  // newer probe wrote it. One that exists opens on a full disk too.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::string& folder);
  // Opens a store that no server has, or a backup, and changes nothing. DataLoss for damage.
  static absl::StatusOr<std::unique_ptr<const Database>> Inspect(const std::string& folder);
  ~Database();

  const std::string& folder() const { return folder_; }
  // Whether the store is of an earlier format, or its migration has not finished.
  bool needs_migration() const;

  // Survives the process's death at once, and a power cut after Sync. Writes survive in order.
  absl::Status Write(const Batch& batch);
  absl::Status Sync();

  bool full() const;
  // Opens the database again, if it is full. That needs room for what its log holds.
  absl::Status Recover();

  // NotFound if there is no such key.
  absl::StatusOr<std::string> Get(std::string_view key) const;
  absl::Status Get(std::string_view key, google::protobuf::MessageLite& value) const;
  absl::StatusOr<std::string> GetChunkEntry(std::string_view key) const;

  // Visits, in one consistent view, the records that begin with `prefix` and are not below `start`,
  // until `visit` returns false or an error.
  using Visitor =
      absl::FunctionRef<absl::StatusOr<bool>(std::string_view key, std::string_view value)>;
  absl::Status Scan(const std::string& prefix, std::string_view start, Visitor visit) const;
  // Likewise for those below `end`, from the greatest down.
  absl::Status ScanBackward(const std::string& prefix, const std::string& end, Visitor visit) const;
  absl::Status ScanChunkEntries(const std::string& prefix, Visitor visit) const;

  // The database as it is now, for long reads, which pass by the cache. It holds up Recover.
  std::unique_ptr<const Database> Snapshot() const;

  // What the run's keys take.
  uint64_t ApproximateBytes(uint32_t run) const;
  uint64_t LogBytes() const;
  // Moves the log into tables, which take less room.
  absl::Status Flush();
  // Gives back the room of a run's deleted keys, unless `stop` is set meanwhile.
  absl::Status Compact(uint32_t run, std::atomic<bool>& stop);

  // Reads every table from the disk. DataLoss if a checksum is wrong.
  absl::Status VerifyFiles() const;

  struct File {
    std::string name;                     // Within the store's folder.
    uint64_t size = 0;                    // What follows does not belong to it.
    std::optional<std::string> contents;  // If set, the file itself is not to be read.
  };
  // Visits files that together hold all that was written before the call.
  absl::Status ForEachFile(absl::FunctionRef<absl::Status(const File&)> visit);

 private:
  explicit Database(std::string folder) : folder_(std::move(folder)) {}
  absl::Status Lock(int kind);
  absl::Status CheckFormat();
  std::shared_ptr<Engine> engine() const;
  std::shared_ptr<Engine> Adopt(std::shared_ptr<Engine> engine);
  // Closes the full engine, and leaves reads to one that cannot write.
  absl::Status Retire() ABSL_EXCLUSIVE_LOCKS_REQUIRED(recovery_mu_);
  enum class Map { kRecords, kChunks };
  absl::StatusOr<std::string> GetIn(Map map, std::string_view key) const;
  absl::Status ScanIn(Map map, const std::string& prefix, std::string_view start,
                      Visitor visit) const;

  const std::string folder_;
  bool inspecting_ = false;
  int lock_ = -1;  // RocksDB's own is not held while the disk is full.
  const rocksdb::Snapshot* snapshot_ = nullptr;
  absl::Mutex recovery_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  std::shared_ptr<Engine> retired_ ABSL_GUARDED_BY(recovery_mu_);  // Until its last reader is done.
  mutable absl::Mutex mu_;
  std::shared_ptr<Engine> engine_ ABSL_GUARDED_BY(mu_);
};

// ResourceExhausted.
absl::Status DiskIsFull();

// DataLoss if `bytes` is not such a message.
absl::Status ParseStored(std::string_view bytes, google::protobuf::MessageLite& message);

template <typename Message>
absl::StatusOr<Message> ParseStored(std::string_view bytes) {
  Message message;
  if (absl::Status status = ParseStored(bytes, message); !status.ok()) return status;
  return message;
}

}  // namespace probe
