#include "server/store/database.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

#include <rocksdb/write_batch.h>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/backup/backup_folder.h"
#include "common/base/files.h"
#include "server/store/engine.h"
#include "server/store/keys.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

}  // namespace

absl::Status DiskIsFull() { return absl::ResourceExhaustedError("the server's disk is full"); }

absl::Status ParseStored(std::string_view bytes, google::protobuf::MessageLite& message) {
  return message.ParseFromString(bytes) ? absl::OkStatus()
                                        : absl::DataLossError("the store has a damaged record");
}

Database::Batch::Batch(const Database& database)
    : engine_(database.engine()), batch_(std::make_unique<rocksdb::WriteBatch>()) {}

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

void Database::Batch::PutChunkEntry(std::string_view key, std::string_view value) {
  batch_->Put(engine_->chunks(), key, value);
}

void Database::Batch::DeleteChunkEntry(std::string_view key) {
  batch_->Delete(engine_->chunks(), key);
}

void Database::Batch::DeleteChunkEntries(const std::string& prefix) {
  batch_->DeleteRange(engine_->chunks(), prefix, keys::After(prefix));
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& folder) {
  if (Exists(fs::path(folder) / kBackupListName)) {
    return absl::FailedPreconditionError(
        absl::StrCat(folder,
                     " is a backup, or a copy that was not finished; `probe restore` makes a store "
                     "from a backup"));
  }
  ABSL_RETURN_IF_ERROR(MakeDurableFolder(Engine::Folder(folder)));
  std::unique_ptr<Database> database(new Database(folder));
  ABSL_RETURN_IF_ERROR(database->Lock(LOCK_EX));
  absl::StatusOr<std::shared_ptr<Engine>> engine = Engine::Open(folder, Engine::Mode::kWrite);
  if (absl::IsResourceExhausted(engine.status())) {
    if (auto reading = Engine::Open(folder, Engine::Mode::kRead); reading.ok()) engine = reading;
  }
  ABSL_RETURN_IF_ERROR(engine.status());
  database->Adopt(*std::move(engine));
  ABSL_RETURN_IF_ERROR(database->CheckFormat());
  return database;
}

absl::StatusOr<std::unique_ptr<const Database>> Database::Inspect(const std::string& folder) {
  if (!Exists(Engine::Folder(folder))) return absl::NotFoundError("there is no store in " + folder);
  std::unique_ptr<Database> database(new Database(folder));
  database->inspecting_ = true;
  ABSL_RETURN_IF_ERROR(database->Lock(LOCK_SH));
  ABSL_ASSIGN_OR_RETURN(auto engine, Engine::Open(folder, Engine::Mode::kInspect));
  database->Adopt(std::move(engine));
  ABSL_RETURN_IF_ERROR(database->CheckFormat());
  return database;
}

Database::~Database() {
  if (snapshot_ != nullptr) engine()->db().ReleaseSnapshot(snapshot_);
  retired_.reset();
  Adopt(nullptr);
  if (lock_ >= 0) close(lock_);
}

absl::Status Database::Lock(int kind) {
  lock_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (const int error = errno; lock_ < 0)
    return absl::ErrnoToStatus(error, "cannot open " + folder_);
  const bool taken = flock(lock_, kind | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  return taken ? StoreInUse(folder_) : absl::OkStatus();
}

std::shared_ptr<Engine> Database::engine() const {
  absl::ReaderMutexLock lock(mu_);
  return engine_;
}

std::shared_ptr<Engine> Database::Adopt(std::shared_ptr<Engine> engine) {
  absl::MutexLock lock(mu_);
  return std::exchange(engine_, std::move(engine));
}

absl::Status Database::CheckFormat() {
  const absl::StatusOr<std::string> stored = Get(keys::kFormat);
  if (!absl::IsNotFound(stored.status())) ABSL_RETURN_IF_ERROR(stored.status());
  int format = 0;
  if (!stored.ok() || (absl::SimpleAtoi(*stored, &format) && format < kStoreFormat)) {
    if (inspecting_) return absl::OkStatus();
    // From here on an earlier server refuses the store, which it could no longer read whole.
    Batch batch(*this);
    batch.Put(keys::kFormat, absl::StrCat(kStoreFormat));
    if (stored.ok()) batch.Put(keys::kMigration, "");
    absl::Status marked = Write(batch);
    if (marked.ok()) marked = Sync();
    return full() ? absl::OkStatus() : marked;  // Then Recover comes here again.
  }
  if (format == kStoreFormat) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the store ", folder_, " has format ", *stored,
                                                    " and this probe reads ", kStoreFormat,
                                                    "; use a newer probe"));
}

bool Database::needs_migration() const {
  const std::string current = absl::StrCat(kStoreFormat);
  return Get(keys::kFormat).value_or(current) != current || Get(keys::kMigration).ok();
}

absl::Status Database::Write(const Batch& batch) {
  if (batch.batch_->Count() == 0) return absl::OkStatus();
  Engine& engine = *batch.engine_;
  ABSL_RETURN_IF_ERROR(engine.Writable());
  return engine.Wrote(engine.db().Write({}, batch.batch_.get()));
}

absl::Status Database::Sync() {
  const auto held = engine();
  ABSL_RETURN_IF_ERROR(held->Writable());
  return held->Wrote(held->db().SyncWAL());
}

bool Database::full() const { return !engine()->Writable().ok(); }

absl::Status Database::Retire() {
  if (!engine()->read_only()) {
    ABSL_ASSIGN_OR_RETURN(auto reading, Engine::Open(folder_, Engine::Mode::kRead));
    retired_ = Adopt(std::move(reading));
  }
  for (const absl::Time deadline = absl::Now() + absl::Seconds(5); retired_.use_count() > 1;) {
    if (absl::Now() > deadline) return absl::AbortedError("a long read holds the database open");
    absl::SleepFor(absl::Milliseconds(5));
  }
  retired_.reset();
  return absl::OkStatus();
}

absl::Status Database::Recover() {
  if (!full()) return absl::OkStatus();
  absl::MutexLock lock(recovery_mu_);
  if (!full()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(Retire());
  absl::StatusOr<std::shared_ptr<Engine>> writing = Engine::Open(folder_, Engine::Mode::kWrite);
  if (!writing.ok())
    return absl::IsResourceExhausted(writing.status()) ? DiskIsFull() : writing.status();
  Adopt(*std::move(writing));
  return CheckFormat();
}

absl::StatusOr<std::string> Database::GetIn(Map map, std::string_view key) const {
  const auto held = engine();
  rocksdb::ReadOptions options;
  options.snapshot = snapshot_;
  std::string value;
  ABSL_RETURN_IF_ERROR(FromRocksDb(held->db().Get(
      options, map == Map::kChunks ? held->chunks() : held->records(), key, &value)));
  return value;
}

absl::StatusOr<std::string> Database::Get(std::string_view key) const {
  return GetIn(Map::kRecords, key);
}

absl::Status Database::Get(std::string_view key, google::protobuf::MessageLite& value) const {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, Get(key));
  return ParseStored(bytes, value);
}

absl::StatusOr<std::string> Database::GetChunkEntry(std::string_view key) const {
  return GetIn(Map::kChunks, key);
}

absl::Status Database::ScanIn(Map map, const std::string& prefix, std::string_view start,
                              Visitor visit) const {
  const auto held = engine();
  const std::string end = keys::After(prefix);
  const rocksdb::Slice bound(end);
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  options.snapshot = snapshot_;
  options.fill_cache = snapshot_ == nullptr;
  const std::unique_ptr<rocksdb::Iterator> at(
      held->db().NewIterator(options, map == Map::kChunks ? held->chunks() : held->records()));
  for (at->Seek(std::max<std::string_view>(prefix, start)); at->Valid(); at->Next()) {
    ABSL_ASSIGN_OR_RETURN(const bool more,
                          visit(at->key().ToStringView(), at->value().ToStringView()));
    if (!more) break;
  }
  return FromRocksDb(at->status());
}

absl::Status Database::Scan(const std::string& prefix, std::string_view start,
                            Visitor visit) const {
  return ScanIn(Map::kRecords, prefix, start, visit);
}

absl::Status Database::ScanBackward(const std::string& prefix, const std::string& end,
                                    Visitor visit) const {
  const auto held = engine();
  const rocksdb::Slice lower(prefix), upper(end);
  rocksdb::ReadOptions options;
  options.iterate_lower_bound = &lower;
  options.iterate_upper_bound = &upper;
  options.snapshot = snapshot_;
  const std::unique_ptr<rocksdb::Iterator> at(held->db().NewIterator(options, held->records()));
  for (at->SeekToLast(); at->Valid(); at->Prev()) {
    ABSL_ASSIGN_OR_RETURN(const bool more,
                          visit(at->key().ToStringView(), at->value().ToStringView()));
    if (!more) break;
  }
  return FromRocksDb(at->status());
}

absl::Status Database::ScanChunkEntries(const std::string& prefix, Visitor visit) const {
  return ScanIn(Map::kChunks, prefix, "", visit);
}

std::unique_ptr<const Database> Database::Snapshot() const {
  std::unique_ptr<Database> view(new Database(folder_));
  view->Adopt(engine());
  view->snapshot_ = view->engine()->db().GetSnapshot();
  return view;
}

uint64_t Database::ApproximateBytes(uint32_t run) const {
  const auto held = engine();
  const auto bytes_of = [&](rocksdb::ColumnFamilyHandle* family, const std::string& prefix) {
    const std::string end = keys::After(prefix);
    const rocksdb::Range range(prefix, end);
    uint64_t bytes = 0;
    held->db().GetApproximateSizes({.include_memtables = true}, family, &range, 1, &bytes);
    return bytes;
  };
  uint64_t bytes = bytes_of(held->chunks(), keys::Chunks(run));
  for (const keys::Table table : keys::kTablesOfRuns) {
    bytes += bytes_of(held->records(), keys::Prefix(table, run));
  }
  return bytes;
}

uint64_t Database::LogBytes() const {
  uint64_t bytes = 0;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(Engine::Folder(folder_), error)) {
    const uint64_t size = entry.file_size(error);
    if (!error && entry.path().extension() == ".log") bytes += size;
  }
  return bytes;
}

absl::Status Database::Flush() {
  const auto held = engine();
  ABSL_RETURN_IF_ERROR(held->Writable());
  return held->Wrote(held->db().Flush({}, held->families()));
}

absl::Status Database::Compact(uint32_t run, std::atomic<bool>& stop) {
  ABSL_RETURN_IF_ERROR(Flush());
  const auto held = engine();
  const auto compact = [&](rocksdb::ColumnFamilyHandle* family, const std::string& prefix) {
    rocksdb::CompactRangeOptions options;
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    options.canceled = &stop;
    const std::string after = keys::After(prefix);
    const rocksdb::Slice begin(prefix), end(after);
    return held->Wrote(held->db().CompactRange(options, family, &begin, &end));
  };
  ABSL_RETURN_IF_ERROR(compact(held->chunks(), keys::Chunks(run)));
  for (const keys::Table table : keys::kTablesOfRuns) {
    ABSL_RETURN_IF_ERROR(compact(held->records(), keys::Prefix(table, run)));
  }
  return compact(held->records(), keys::Prefix(keys::Table::kQueue));
}

absl::Status Database::VerifyFiles() const { return FromRocksDb(engine()->db().VerifyChecksum()); }

absl::Status Database::ForEachFile(absl::FunctionRef<absl::Status(const File&)> visit) {
  absl::MutexLock lock(recovery_mu_);
  if (full()) {
    // Nothing changes the folder until a recovery.
    ABSL_RETURN_IF_ERROR(Retire());
    std::error_code error;
    for (const auto& entry : fs::directory_iterator(Engine::Folder(folder_), error)) {
      const std::string name = entry.path().filename();
      if (name == "LOCK" || name.starts_with("LOG")) continue;
      ABSL_RETURN_IF_ERROR(visit({"db/" + name, entry.file_size(error)}));
    }
    return absl::ErrnoToStatus(error.value(), "cannot list the store's files");
  }
  const auto held = engine();
  ABSL_RETURN_IF_ERROR(FromRocksDb(held->db().DisableFileDeletions()));
  const absl::Cleanup allow = [&] { held->db().EnableFileDeletions(); };
  rocksdb::LiveFilesStorageInfoOptions options;
  options.wal_size_for_flush = UINT64_MAX;  // A flush would need room.
  std::vector<rocksdb::LiveFileStorageInfo> files;
  ABSL_RETURN_IF_ERROR(held->Wrote(held->db().GetLiveFilesStorageInfo(options, &files)));
  for (const rocksdb::LiveFileStorageInfo& live : files) {
    File file{"db/" + live.relative_filename, live.size};
    if (!live.replacement_contents.empty()) file.contents = live.replacement_contents;
    ABSL_RETURN_IF_ERROR(visit(file));
  }
  return absl::OkStatus();
}

}  // namespace probe
