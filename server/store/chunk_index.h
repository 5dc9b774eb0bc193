// Questions put to the database's map of chunks.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/digest.h"
#include "probe/v1/record.pb.h"
#include "server/store/database.h"

namespace probe {

// Visits the digest of each chunk that the call names.
void ForEachDigest(const v1::Call& call, absl::FunctionRef<void(std::string_view)> visit);

enum class ChunkState { kStored, kRemoved, kUnknown };
// kRemoved: by retention.
absl::StatusOr<ChunkState> StateOfChunk(const Database& database, uint32_t run,
                                        std::string_view digest);

// Whether retention has removed any of the call's tensors.
absl::StatusOr<bool> TensorsRemoved(const Database& database, uint32_t run, const v1::Call& call);

inline constexpr std::string_view kTensorsRemoved =
    "the server's retention has removed the call's tensors";

inline constexpr std::string_view kChunkIsMissing = "the store lacks part of a tensor";

struct PlacedChunk {
  Digest digest{};
  uint64_t offset = 0;
  uint32_t size = 0;
  uint64_t end() const { return offset + size; }
};

// The first `limit` chunks of the run's file from `offset` on, in the file's order, which is that
// of their arrival. It reads all of the run's entries; the limit bounds the memory.
absl::StatusOr<std::vector<PlacedChunk>> ChunksFrom(const Database& database, uint32_t run,
                                                    uint64_t offset, size_t limit = 1'000'000);

}  // namespace probe
