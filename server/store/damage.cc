#include "server/store/damage.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "server/store/keys.h"

namespace probe {

using keys::Table;

absl::StatusOr<stored::Damage> DamageOf(const Database& database, uint32_t run) {
  stored::Damage damage;
  const absl::Status status = database.Get(keys::Prefix(Table::kDamage, run), damage);
  if (!absl::IsNotFound(status)) ABSL_RETURN_IF_ERROR(status);
  return damage;
}

absl::StatusOr<std::vector<uint32_t>> DamagedRuns(const Database& database) {
  std::vector<uint32_t> runs;
  ABSL_RETURN_IF_ERROR(
      database.Scan(keys::Prefix(Table::kDamage), "", [&](std::string_view key, auto) {
        runs.push_back(keys::ParseRun(key));
        return true;
      }));
  return runs;
}

bool IsMarkedDamaged(const Database& database, uint32_t run, std::string_view digest) {
  return database.GetChunkEntry(keys::ChunkDamaged(run, digest)).ok();
}

absl::StatusOr<std::string> MarkedChunks(const Database& database, uint32_t run) {
  std::string digests;
  ABSL_RETURN_IF_ERROR(
      database.ScanChunkEntries(keys::Chunks(run), [&](std::string_view key, auto) {
        const std::string_view digest = keys::ParseChunk(key);
        if (key == keys::ChunkDamaged(run, digest)) digests += digest;
        return true;
      }));
  return digests;
}

absl::StatusOr<absl::flat_hash_set<std::string>> HeldCalls(const Database& database, uint32_t run) {
  absl::flat_hash_set<std::string> calls;
  ABSL_RETURN_IF_ERROR(
      database.Scan(keys::Prefix(Table::kHeld, run), "", [&](auto, std::string_view call) {
        calls.emplace(call);
        return true;
      }));
  return calls;
}

absl::Status MarkDamaged(const Database& database, const DamagedChunk& chunk,
                         Database::Batch& batch) {
  ABSL_ASSIGN_OR_RETURN(stored::Damage damage, DamageOf(database, chunk.run));
  damage.set_chunks(damage.chunks() + 1);
  damage.set_marked_unix_nanos(absl::GetCurrentTimeNanos());
  batch.Put(keys::Prefix(Table::kDamage, chunk.run), damage);
  batch.PutChunkEntry(keys::ChunkDamaged(chunk.run, chunk.digest), "");
  return absl::OkStatus();
}

absl::Status UnmarkDamaged(const Database& database, uint32_t run,
                           std::span<const std::string_view> digests, Database::Batch& batch) {
  ABSL_ASSIGN_OR_RETURN(stored::Damage damage, DamageOf(database, run));
  if (damage.chunks() == 0) return absl::OkStatus();
  for (const std::string_view digest : digests) {
    if (damage.chunks() == 0 || !IsMarkedDamaged(database, run, digest)) continue;
    batch.DeleteChunkEntry(keys::ChunkDamaged(run, digest));
    damage.set_chunks(damage.chunks() - 1);
  }
  const std::string key = keys::Prefix(Table::kDamage, run);
  damage.chunks() == 0 ? batch.Delete(key) : batch.Put(key, damage);
  return absl::OkStatus();
}

}  // namespace probe
