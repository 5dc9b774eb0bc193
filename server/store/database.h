// RocksDB, set up for probe, behind an interface of statuses and messages.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"

namespace rocksdb {
class ColumnFamilyHandle;
class DB;
class WriteBatch;
}  // namespace rocksdb

namespace probe {

inline constexpr int kStoreFormat = 2;

// Thread-safe. Holds two maps: records, and entries that lead to chunks.
class Database {
 public:
  // Changes that are applied together or not at all.
  class Batch {
   public:
    explicit Batch(const Database& database);
    ~Batch();
    void Put(std::string_view key, std::string_view value);
    void Put(std::string_view key, const google::protobuf::MessageLite& value);
    void Delete(std::string_view key);
    void DeletePrefix(const std::string& prefix);
    void PutChunkEntry(std::string_view key, const google::protobuf::MessageLite& value);

   private:
    friend class Database;
    const Database& database_;
    const std::unique_ptr<rocksdb::WriteBatch> batch_;
    std::string scratch_;
  };

  // Creates the store if `folder` has none. Says so plainly if another process has it, or if a
  // newer probe wrote it.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::string& folder);
  ~Database();

  const std::string& folder() const { return folder_; }

  // Survives the process's death at once, and a power cut after Sync. Writes survive in order.
  absl::Status Write(const Batch& batch);
  absl::Status Sync();

  // NotFound if there is no such key.
  absl::StatusOr<std::string> Get(std::string_view key) const;
  absl::Status Get(std::string_view key, google::protobuf::MessageLite& value) const;
  absl::StatusOr<std::string> GetChunkEntry(std::string_view key) const;

  // Visits, in one consistent view, the records that begin with `prefix` and are not below `start`,
  // until `visit` returns false or an error.
  using Visitor =
      absl::FunctionRef<absl::StatusOr<bool>(std::string_view key, std::string_view value)>;
  absl::Status Scan(const std::string& prefix, std::string_view start, Visitor visit) const;

 private:
  Database(std::string folder, std::unique_ptr<rocksdb::DB> db,
           std::vector<rocksdb::ColumnFamilyHandle*> families);
  absl::Status CheckFormat();
  rocksdb::ColumnFamilyHandle* chunks() const { return families_[1]; }

  const std::string folder_;
  const std::unique_ptr<rocksdb::DB> db_;
  const std::vector<rocksdb::ColumnFamilyHandle*> families_;
};

// DataLoss if `bytes` is not such a message.
absl::Status ParseStored(std::string_view bytes, google::protobuf::MessageLite& message);

template <typename Message>
absl::StatusOr<Message> ParseStored(std::string_view bytes) {
  Message message;
  if (absl::Status status = ParseStored(bytes, message); !status.ok()) return status;
  return message;
}

}  // namespace probe
