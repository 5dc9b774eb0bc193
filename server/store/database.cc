#include "server/store/database.h"

#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/sst_partitioner.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "server/store/keys.h"

namespace probe {
namespace {

absl::Status Convert(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const absl::StatusCode code = status.IsNotFound()     ? absl::StatusCode::kNotFound
                                : status.IsNoSpace()    ? absl::StatusCode::kResourceExhausted
                                : status.IsCorruption() ? absl::StatusCode::kDataLoss
                                                        : absl::StatusCode::kInternal;
  return {code, "the store: " + status.ToString()};
}

std::vector<rocksdb::ColumnFamilyDescriptor> Families() {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(128 << 20);
  table.block_size = 16 << 10;
  table.cache_index_and_filter_blocks = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));

  rocksdb::ColumnFamilyOptions records;
  records.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  records.compression = rocksdb::kLZ4Compression;
  records.write_buffer_size = 32 << 20;

  // Digests come in no order, and do not compress.
  rocksdb::ColumnFamilyOptions chunks = records;
  chunks.compression = rocksdb::kNoCompression;
  chunks.write_buffer_size = 16 << 20;

  // Each table of each run grows at its end. So an insertion starts from where the last one with
  // that prefix ended, and a file holds one table, which compaction can then move without
  // rewriting.
  constexpr size_t kTableRunAndSeverity = 6;
  records.memtable_insert_with_hint_prefix_extractor.reset(
      rocksdb::NewFixedPrefixTransform(kTableRunAndSeverity));
  records.sst_partitioner_factory = rocksdb::NewSstPartitionerFixedPrefixFactory(1);
  // A flushed file holds every table, so merging it rewrites the whole level below. That is done
  // seldom, and the level is kept small.
  records.level0_file_num_compaction_trigger = 16;
  records.level0_slowdown_writes_trigger = 48;
  records.level0_stop_writes_trigger = 64;
  records.max_bytes_for_level_base = 64 << 20;
  return {{rocksdb::kDefaultColumnFamilyName, records}, {"chunks", chunks}};
}

// RocksDB deletes files whose names look like its own, so it gets a folder to itself.
std::string DatabaseFolder(const std::string& folder) { return folder + "/db"; }

}  // namespace

absl::Status ParseStored(std::string_view bytes, google::protobuf::MessageLite& message) {
  return message.ParseFromString(bytes) ? absl::OkStatus()
                                        : absl::DataLossError("the store has a damaged record");
}

Database::Batch::Batch(const Database& database)
    : database_(database), batch_(std::make_unique<rocksdb::WriteBatch>()) {}

Database::Batch::~Batch() = default;

// A batch with no size limit refuses only keys and values over 4 GiB.
void Database::Batch::Put(std::string_view key, std::string_view value) { batch_->Put(key, value); }

void Database::Batch::Put(std::string_view key, const google::protobuf::MessageLite& value) {
  (void)value.SerializeToString(&scratch_);  // It fails only beyond 2 GiB.
  Put(key, scratch_);
}

void Database::Batch::Delete(std::string_view key) { batch_->Delete(key); }

void Database::Batch::DeletePrefix(const std::string& prefix) {
  batch_->DeleteRange(prefix, keys::After(prefix));
}

void Database::Batch::PutChunkEntry(std::string_view key,
                                    const google::protobuf::MessageLite& value) {
  batch_->Put(database_.chunks(), key, value.SerializeAsString());
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& folder) {
  ABSL_RETURN_IF_ERROR(MakeFolder(DatabaseFolder(folder)));
  rocksdb::DBOptions options;
  options.create_if_missing = true;
  options.create_missing_column_families = true;
  options.max_total_wal_size = 256 << 20;
  options.allow_concurrent_memtable_write = false;  // It would do without the hints.
  options.max_open_files = 512;
  options.keep_log_file_num = 3;
  options.allow_fallocate = false;
  std::vector<rocksdb::ColumnFamilyHandle*> families;
  std::unique_ptr<rocksdb::DB> db;
  const rocksdb::Status opened =
      rocksdb::DB::Open(options, DatabaseFolder(folder), Families(), &families, &db);
  if (absl::StrContains(opened.ToString(), "/LOCK:") &&
      absl::StrContains(opened.ToString(), "lock ")) {
    return absl::FailedPreconditionError(
        absl::StrCat("the store ", folder, " is in use by another probe-server"));
  }
  if (!opened.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot open the store ", folder, ": ", opened.ToString(),
        absl::StrContains(opened.ToString(), "families") ? "; a newer probe may have written it"
                                                         : ""));
  }
  std::unique_ptr<Database> database(new Database(folder, std::move(db), std::move(families)));
  ABSL_RETURN_IF_ERROR(database->CheckFormat());
  return database;
}

Database::Database(std::string folder, std::unique_ptr<rocksdb::DB> db,
                   std::vector<rocksdb::ColumnFamilyHandle*> families)
    : folder_(std::move(folder)), db_(std::move(db)), families_(std::move(families)) {}

Database::~Database() {
  // Flushing empties the write-ahead log, which the next start would have to replay.
  db_->Flush({}, families_);
  db_->SyncWAL();
  for (rocksdb::ColumnFamilyHandle* family : families_) db_->DestroyColumnFamilyHandle(family);
  db_->Close();
}

absl::Status Database::CheckFormat() {
  const absl::StatusOr<std::string> stored = Get(keys::kFormat);
  // Format 2 only adds to format 1, whose chunks are read where they lie.
  if (absl::IsNotFound(stored.status()) || (stored.ok() && *stored == "1")) {
    Batch batch(*this);
    batch.Put(keys::kFormat, absl::StrCat(kStoreFormat));
    ABSL_RETURN_IF_ERROR(Write(batch));
    return Sync();
  }
  ABSL_RETURN_IF_ERROR(stored.status());
  if (*stored == absl::StrCat(kStoreFormat)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the store ", folder_, " has format ", *stored,
                                                    " and this probe reads ", kStoreFormat,
                                                    "; use a newer probe"));
}

absl::Status Database::Write(const Batch& batch) {
  if (batch.batch_->Count() == 0) return absl::OkStatus();
  return Convert(db_->Write({}, batch.batch_.get()));
}

absl::Status Database::Sync() { return Convert(db_->SyncWAL()); }

absl::StatusOr<std::string> Database::Get(std::string_view key) const {
  std::string value;
  ABSL_RETURN_IF_ERROR(Convert(db_->Get({}, key, &value)));
  return value;
}

absl::Status Database::Get(std::string_view key, google::protobuf::MessageLite& value) const {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, Get(key));
  return ParseStored(bytes, value);
}

absl::StatusOr<std::string> Database::GetChunkEntry(std::string_view key) const {
  std::string value;
  ABSL_RETURN_IF_ERROR(Convert(db_->Get({}, chunks(), key, &value)));
  return value;
}

absl::Status Database::Scan(const std::string& prefix, std::string_view start,
                            Visitor visit) const {
  const std::string end = keys::After(prefix);
  const rocksdb::Slice bound(end);
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> at(db_->NewIterator(options));
  for (at->Seek(std::max<std::string_view>(prefix, start)); at->Valid(); at->Next()) {
    ABSL_ASSIGN_OR_RETURN(const bool more,
                          visit(at->key().ToStringView(), at->value().ToStringView()));
    if (!more) break;
  }
  return Convert(at->status());
}

}  // namespace probe
