// The part of StoreWriter that takes things out of the store.

#include "absl/status/status_macros.h"
#include "server/store/writer.h"

namespace probe {
namespace {

using keys::Table;

constexpr size_t kQueuePage = 100'000;

}  // namespace

absl::Status StoreWriter::EraseRun(uint32_t run) {
  // A page at a time, so that ingest goes on. None of the run's calls is queued any more.
  std::string next;
  for (size_t count = kQueuePage; count == kQueuePage;) {
    absl::MutexLock lock(mu_);
    Database::Batch batch(database_);
    count = 0;
    ABSL_RETURN_IF_ERROR(database_.Scan(keys::Prefix(Table::kQueue), std::string(next),
                                        [&](std::string_view key, std::string_view call) {
                                          if (keys::ParseCall(call).attempt.run == run)
                                            batch.Delete(key);
                                          next = key;
                                          return ++count < kQueuePage;
                                        }));
    ABSL_RETURN_IF_ERROR(database_.Write(batch));
  }

  absl::MutexLock lock(mu_);
  Change change(database_);
  const absl::StatusOr<std::string> name = database_.Get(keys::Prefix(Table::kRunName, run));
  if (name.ok()) change.batch.Delete(keys::Run(*name));
  if (!absl::IsNotFound(name.status())) ABSL_RETURN_IF_ERROR(name.status());
  for (const Table table : keys::kTablesOfRuns) change.batch.DeletePrefix(keys::Prefix(table, run));
  change.batch.DeleteChunkEntries(keys::Chunks(run));
  ABSL_RETURN_IF_ERROR(Commit(change));
  return database_.Sync();
}

void StoreWriter::Watch(uint32_t run) {
  absl::MutexLock lock(mu_);
  watched_ = {.run = run};
}

void StoreWriter::NoteChunks(uint32_t run, const v1::Call& call) {
  if (watched_.run != run) return;
  ForEachDigest(call, [&](std::string_view digest)
                          ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) { watched_.named.emplace(digest); });
}

void StoreWriter::EndWatchOf(uint32_t run) {
  if (watched_.run == run) watched_ = {};
}

absl::StatusOr<uint64_t> StoreWriter::RemoveChunks(uint32_t run,
                                                   std::span<const PlacedChunk> chunks) {
  absl::MutexLock lock(mu_);
  if (watched_.run != run) return absl::AbortedError("the run's verdicts have changed");
  Database::Batch batch(database_);
  ABSL_ASSIGN_OR_RETURN(stored::Removals removals, reader_.Removals(run));
  uint64_t bytes = 0;
  std::vector<std::string_view> removed;
  for (const PlacedChunk& chunk : chunks) {
    const std::string_view digest = View(chunk.digest);
    if (watched_.named.contains(digest)) continue;
    batch.DeleteChunkEntry(keys::ChunkPlace(run, digest));
    batch.PutChunkEntry(keys::ChunkRemoved(run, digest), "");
    removals.set_unfreed_end(std::max(removals.unfreed_end(), chunk.end()));
    bytes += chunk.size;
    removed.push_back(digest);
  }
  if (bytes == 0) return 0;
  ABSL_RETURN_IF_ERROR(UnmarkDamaged(database_, run, removed, batch));
  removals.set_serial(removals.serial() + 1);
  batch.Put(keys::Prefix(Table::kRemovals, run), removals);
  ABSL_RETURN_IF_ERROR(database_.Write(batch));
  return bytes;
}

absl::Status StoreWriter::FreeRemovedChunks(uint32_t run) {
  Database::Batch batch(database_);
  ABSL_ASSIGN_OR_RETURN(stored::Removals removals, reader_.Removals(run));
  if (removals.unfreed_end() == 0) return absl::OkStatus();
  // Or a power cut could bring back entries whose bytes are gone.
  ABSL_RETURN_IF_ERROR(database_.Sync());
  ABSL_RETURN_IF_ERROR(FreeUnnamedBytes(database_, run, removals.unfreed_end()));
  removals.clear_unfreed_end();
  batch.Put(keys::Prefix(Table::kRemovals, run), removals);
  return database_.Write(batch);
}

absl::Status StoreWriter::MarkAbsentChunksRemoved(uint32_t run, const v1::Call& call,
                                                  Change& change) {
  absl::Status status;
  bool marked = false;
  ForEachDigest(call, [&](std::string_view digest) {
    const absl::StatusOr<ChunkState> state = StateOfChunk(database_, run, digest);
    status.Update(state.status());
    if (state.ok() && *state == ChunkState::kUnknown) {
      change.batch.PutChunkEntry(keys::ChunkRemoved(run, digest), "");
      marked = true;
    }
  });
  if (!marked || !status.ok()) return status;
  ABSL_ASSIGN_OR_RETURN(stored::Removals removals, reader_.Removals(run));
  if (removals.serial() == 0) {
    removals.set_serial(1);
    change.batch.Put(keys::Prefix(Table::kRemovals, run), removals);
  }
  return absl::OkStatus();
}

}  // namespace probe
