#include "server/store/engine.h"

#include <filesystem>

#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/sst_partitioner.h>
#include <rocksdb/table.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/cause.h"
#include "common/base/files.h"
#include "server/store/database.h"

namespace probe {
namespace {

bool IsFull(const rocksdb::Status& status) {
  return status.IsNoSpace() ||
         (status.IsIOError() && (absl::StrContains(status.ToString(), "No space left") ||
                                 absl::StrContains(status.ToString(), "quota exceeded")));
}

class Watcher : public rocksdb::EventListener {
 public:
  Watcher(std::string folder, std::atomic<bool>& full) : folder_(std::move(folder)), full_(full) {}

  // A new log has been begun, and writes wait for this to return. If the disk took them before the
  // end of the old log, a power cut would leave a hole, which RocksDB would not notice.
  void OnMemTableSealed(const rocksdb::MemTableInfo&) override {
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder_, error), end; !error && at != end;
         at.increment(error)) {
      // RocksDB's own sync of the file meets any error too.
      if (at->path().extension() == ".log") SyncPath(at->path()).IgnoreError();
    }
  }

  void OnBackgroundError(rocksdb::BackgroundErrorReason, rocksdb::Status* error) override {
    if (IsFull(*error)) full_ = true;
  }

  // RocksDB's own recovery waits for more room than a small disk has, and does not mend every
  // error.
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason, rocksdb::Status error,
                            bool* recover) override {
    if (IsFull(error)) *recover = false;
  }

 private:
  const std::string folder_;
  std::atomic<bool>& full_;
};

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

absl::Status CannotOpen(const std::string& store, const rocksdb::Status& status) {
  const std::string why = status.ToString();
  if (absl::StrContains(why, "/LOCK:") && absl::StrContains(why, "lock ")) return StoreInUse(store);
  const std::string text = absl::StrCat("cannot open the store ", store, ": ", why);
  if (absl::StrContains(why, "families")) {
    return absl::FailedPreconditionError(text + "; a newer probe may have written it");
  }
  if (IsFull(status)) return absl::ResourceExhaustedError(text);
  return status.IsCorruption() || status.IsPathNotFound() ? absl::DataLossError(text)
                                                          : absl::FailedPreconditionError(text);
}

}  // namespace

absl::Status FromRocksDb(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const absl::StatusCode code = status.IsNotFound()     ? absl::StatusCode::kNotFound
                                : status.IsCorruption() ? absl::StatusCode::kDataLoss
                                                        : absl::StatusCode::kInternal;
  return {code, "the store: " + status.ToString()};
}

absl::Status StoreInUse(const std::string& store) {
  return WithCause(absl::FailedPreconditionError(
                       absl::StrCat("the store ", store, " is in use by another probe-server")),
                   kStoreInUse);
}

absl::StatusOr<std::shared_ptr<Engine>> Engine::Open(const std::string& store, Mode mode) {
  std::shared_ptr<Engine> engine(new Engine(mode != Mode::kWrite));
  rocksdb::DBOptions options;
  options.create_if_missing = options.create_missing_column_families = mode == Mode::kWrite;
  options.max_total_wal_size = 256 << 20;
  options.allow_concurrent_memtable_write = false;  // It would do without the hints.
  options.max_open_files = 512;
  options.keep_log_file_num = 3;
  options.max_log_file_size = 4 << 20;
  options.allow_fallocate = false;
  options.listeners.push_back(std::make_shared<Watcher>(Folder(store), engine->full_));
  if (mode == Mode::kInspect) {
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  }
  const rocksdb::Status opened =
      mode == Mode::kWrite
          ? rocksdb::DB::Open(options, Folder(store), Families(), &engine->families_, &engine->db_)
          : rocksdb::DB::OpenForReadOnly(options, Folder(store), Families(), &engine->families_,
                                         &engine->db_);
  if (!opened.ok()) return CannotOpen(store, opened);
  return engine;
}

Engine::~Engine() {
  if (db_ == nullptr) return;
  if (Writable().ok()) {
    // Flushing empties the write-ahead log, which the next start would have to replay.
    db_->Flush({}, families_);
    db_->SyncWAL();
  }
  for (rocksdb::ColumnFamilyHandle* family : families_) db_->DestroyColumnFamilyHandle(family);
  db_->Close();
}

absl::Status Engine::Writable() const {
  return read_only_ || full_ ? DiskIsFull() : absl::OkStatus();
}

absl::Status Engine::Wrote(const rocksdb::Status& status) {
  if (IsFull(status)) full_ = true;
  return !status.ok() && full_ ? Writable() : FromRocksDb(status);
}

}  // namespace probe
