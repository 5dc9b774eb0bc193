#include "server/store/migration.h"

#include <sys/stat.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/record/monitoring.h"
#include "common/record/record.h"
#include "server/log.h"

namespace probe {
namespace {

using keys::Table;

// Bounds the memory, and the extra room on the disk, while chunks are moved.
constexpr size_t kMovedAtOnce = 32 << 20;

// Format 1 kept a chunk's bytes in the database, under its run and digest with nothing after them.
std::string InlineChunkKey(uint32_t run, std::string_view digest) {
  return absl::StrCat(keys::Chunks(run), digest);
}

// Returns some of the run's chunks that still lie in the database, or none if there is none.
absl::StatusOr<std::vector<v1::Chunk>> InlineChunks(const Database& database, uint32_t run) {
  std::vector<v1::Chunk> chunks;
  size_t bytes = 0;
  ABSL_RETURN_IF_ERROR(database.ScanChunkEntries(
      keys::Chunks(run), [&](std::string_view key, std::string_view value) {
        if (key != InlineChunkKey(run, keys::ParseChunk(key))) return true;
        chunks.emplace_back().set_digest(keys::ParseChunk(key));
        chunks.back().set_data(value);
        bytes += value.size();
        return bytes < kMovedAtOnce;
      }));
  return chunks;
}

// Damage must not keep the rest of a store from opening. `probe check-store` reports it.
absl::Status PassOverDamage(absl::Status status) {
  if (!absl::IsDataLoss(status)) return status;
  LogSparingly(Level::kError, "store_damaged", status.message());
  return absl::OkStatus();
}

}  // namespace

// Each step can be repeated. The value of keys::kMigration is the key of the last attempt that is
// done, so that a server which is restarted again and again still gets to the end.
class Migration {
 public:
  Migration(Database& database, const StoreReader& reader, StoreWriter& writer)
      : database_(database), reader_(reader), writer_(writer) {}

  absl::Status Run() {
    writer_.disk().SpendReserve();
    ABSL_RETURN_IF_ERROR(database_.Recover());
    ABSL_RETURN_IF_ERROR(
        ForEach<stored::Run>(keys::Prefix(Table::kRun), "", [this](auto, stored::Run& run) {
          return writer_.deleted().Has(run.id()) ? absl::OkStatus() : MigrateRun(run);
        }));
    ABSL_ASSIGN_OR_RETURN(const std::string done, database_.Get(keys::kMigration));
    ABSL_RETURN_IF_ERROR(
        ForEach<stored::Attempt>(keys::Prefix(Table::kAttempt), done + '\0',
                                 [this](std::string_view at, stored::Attempt& record) {
                                   return MigrateAttempt(keys::ParseAttempt(at), record);
                                 }));
    Database::Batch batch(database_);
    batch.Delete(keys::kMigration);
    ABSL_RETURN_IF_ERROR(database_.Write(batch));
    return database_.Sync();
  }

 private:
  // Visits the readable records under `prefix`, from the key `start` on.
  template <typename Record>
  absl::Status ForEach(const std::string& prefix, const std::string& start,
                       absl::FunctionRef<absl::Status(std::string_view, Record&)> visit) {
    Record record;
    return PassOverDamage(database_.Scan(
        prefix, start, [&](std::string_view at, std::string_view value) -> absl::StatusOr<bool> {
          const absl::Status parsed = ParseStored(value, record);
          ABSL_RETURN_IF_ERROR(PassOverDamage(parsed.ok() ? visit(at, record) : parsed));
          return true;
        }));
  }

  absl::Status MigrateRun(stored::Run& run) {
    // Before format 4, a run had no time but that of its creation.
    if (run.started_unix_micros() == 0) {
      run.set_started_unix_micros(
          absl::ToUnixMicros(absl::FromUnixSeconds(run.created_unix_seconds())));
      Database::Batch batch(database_);
      batch.Put(keys::Run(run.name(), run.job()), run);
      ABSL_RETURN_IF_ERROR(database_.Write(batch));
    }
    return MoveChunksToFile(run.id());
  }

  // A chunk leaves the database only after its copy is on the disk and has been given its place.
  absl::Status MoveChunksToFile(uint32_t run) {
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Chunk> chunks, InlineChunks(database_, run));
      if (chunks.empty()) return absl::OkStatus();
      std::vector<const v1::Chunk*> moved;
      Database::Batch batch(database_);
      for (const v1::Chunk& chunk : chunks) {
        moved.push_back(&chunk);
        batch.DeleteChunkEntry(InlineChunkKey(run, chunk.digest()));
      }
      ABSL_ASSIGN_OR_RETURN(const auto file, writer_.ChunkFileOf(run));
      ABSL_RETURN_IF_ERROR(file->Put(moved, ChunkFile::Source::kQuery));
      ABSL_RETURN_IF_ERROR(file->Commit());
      ABSL_RETURN_IF_ERROR(database_.Write(batch));
    }
  }

  // Earlier formats lack some of an attempt's totals, so all of those are counted afresh.
  absl::Status MigrateAttempt(const AttemptKey& key, stored::Attempt& record) {
    if (writer_.deleted().Has(key.run)) return absl::OkStatus();
    uint64_t calls = 0, last_sequence = 0, non_finite = 0;
    std::set<uint64_t> last_steps = {0};
    ABSL_RETURN_IF_ERROR(ForEach<v1::Call>(keys::Calls(key), "", [&](auto, v1::Call& call) {
      if (IsMonitoring(call)) return FileAsReadings(key, call, record);
      calls += GetsVerdict(call) ? 1 : 0;
      last_sequence = call.sequence();
      last_steps.insert(call.step());
      if (last_steps.size() > 2) last_steps.erase(last_steps.begin());
      return absl::OkStatus();
    }));
    const auto count_non_finite = [&](auto, v1::Call& readings) -> absl::Status {
      ABSL_RETURN_IF_ERROR(Resolve(key, readings));
      non_finite += IndexOf(key, readings).non_finite ? 1 : 0;
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(ForEach<v1::Call>(keys::Monitoring(key), "", count_non_finite));
    record.set_calls(calls);
    record.set_last_sequence(last_sequence);
    record.set_step_before_last(*last_steps.begin());
    record.set_last_step(*last_steps.rbegin());
    if (record.has_monitored()) record.mutable_monitored()->set_non_finite_records(non_finite);
    if (record.updated_unix_seconds() == 0) {
      struct stat file{};
      stat(ChunkPath(database_.folder(), key.run).c_str(), &file);
      record.set_updated_unix_seconds(
          std::max<int64_t>(record.attempt().started_unix_seconds(), file.st_mtime));
    }
    Database::Batch batch(database_);
    batch.Put(keys::Attempt(key), record);
    batch.Put(keys::kMigration, keys::Attempt(key));
    return database_.Write(batch);
  }

  // A server from before the monitor stored its readings among the calls, where nothing shows them.
  absl::Status FileAsReadings(const AttemptKey& key, v1::Call& call, stored::Attempt& record) {
    const std::string bytes = call.SerializeAsString();
    ABSL_RETURN_IF_ERROR(Resolve(key, call));
    absl::MutexLock lock(writer_.mu_);
    StoreWriter::Change change(database_);
    ABSL_RETURN_IF_ERROR(
        writer_.AddMonitoring(key, call, bytes, IndexOf(key, call), record, change));
    record.mutable_attempt()->set_records(record.attempt().records() - 1);
    change.batch.Delete(keys::Call(Table::kCall, {key, call.sequence()}));
    change.batch.Put(keys::Attempt(key), record);
    return writer_.Commit(change);
  }

  // In a record that is stored already, a name with no text or a malformed reading is damage.
  absl::Status Resolve(const AttemptKey& key, v1::Call& readings) const {
    absl::Status status = ValidateMonitoring(readings);
    if (status.ok()) status = reader_.Resolve(key, readings);
    return absl::IsInvalidArgument(status) ? absl::DataLossError(status.message()) : status;
  }

  Database& database_;
  const StoreReader& reader_;
  StoreWriter& writer_;
};

absl::Status MigrateStore(Database& database, const StoreReader& reader, StoreWriter& writer) {
  if (!database.needs_migration()) return absl::OkStatus();
  LogEvent(Level::kInfo, "store_migration",
           absl::StrCat("bringing the store up to format ", kStoreFormat,
                        "; this happens once, and reads every record"));
  const absl::Status status = Migration(database, reader, writer).Run();
  if (status.ok()) return absl::OkStatus();
  return {status.code(),
          absl::StrCat("cannot bring the store ", database.folder(), " up to format ", kStoreFormat,
                       ": ", status.message(),
                       "; nothing is lost, so mend that and start the server again")};
}

absl::Status CheckReadableUnmigrated(const Database& database) {
  if (!database.needs_migration()) return absl::OkStatus();
  for (const stored::Run& run :
       StoreReader(database).Runs("", SIZE_MAX).value_or(std::vector<stored::Run>())) {
    if (InlineChunks(database, run.id()).value_or(std::vector<v1::Chunk>()).empty()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        database.folder(),
        " has tensors in store format 1, which are checked only once a server has opened the "
        "store; start probe-server on it, after `probe restore` if it is a backup"));
  }
  return absl::OkStatus();
}

}  // namespace probe
