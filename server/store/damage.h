// What the store remembers about damaged chunks. docs/storage.md describes their life.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "server/store/database.h"
#include "stored.pb.h"

namespace probe {

// A chunk that could not be read back as it was stored.
struct DamagedChunk {
  uint32_t run = 0;
  std::string_view digest;
  // Where in the run's file it was read. Unset if the database gave no place for it.
  std::optional<uint64_t> offset;
  std::string_view problem;  // For example "the store: chunks/1 is damaged at byte 0".
};

// Is told of each damaged chunk that a read meets, on the reader's thread. It may be null.
using DamageListener = std::function<void(const DamagedChunk&)>;

// Empty if the run has no chunk that is marked as damaged.
absl::StatusOr<stored::Damage> DamageOf(const Database& database, uint32_t run);
// The runs that have such chunks.
absl::StatusOr<std::vector<uint32_t>> DamagedRuns(const Database& database);
bool IsMarkedDamaged(const Database& database, uint32_t run, std::string_view digest);
// The digests of the run's marked chunks, 16 bytes each.
absl::StatusOr<std::string> MarkedChunks(const Database& database, uint32_t run);
// The keys, in the table of calls, of the run's calls that wait for a chunk to be healed.
absl::StatusOr<absl::flat_hash_set<std::string>> HeldCalls(const Database& database, uint32_t run);

// These two change the run's count of marks, so a batch may be given to only one of them, once.
// The caller keeps other writers out until the batch is written. The chunk must have no mark yet.
absl::Status MarkDamaged(const Database& database, const DamagedChunk& chunk,
                         Database::Batch& batch);
// Removes the marks of those of these distinct chunks that have one.
absl::Status UnmarkDamaged(const Database& database, uint32_t run,
                           std::span<const std::string_view> digests, Database::Batch& batch);

}  // namespace probe
