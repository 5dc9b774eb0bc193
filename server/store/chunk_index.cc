#include "server/store/chunk_index.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "server/store/keys.h"
#include "stored.pb.h"

namespace probe {

void ForEachDigest(const v1::Call& call, absl::FunctionRef<void(std::string_view)> visit) {
  for (const v1::Tensor& tensor : call.tensors()) {
    const std::string_view digests = tensor.content().digests();
    for (size_t at = 0; at < digests.size(); at += sizeof(Digest)) {
      visit(digests.substr(at, sizeof(Digest)));
    }
  }
}

absl::StatusOr<ChunkState> StateOfChunk(const Database& database, uint32_t run,
                                        std::string_view digest) {
  for (const auto key : {keys::ChunkPlace, keys::ChunkRemoved}) {
    absl::Status found = database.GetChunkEntry(key(run, digest)).status();
    if (found.ok()) return key == keys::ChunkRemoved ? ChunkState::kRemoved : ChunkState::kStored;
    if (!absl::IsNotFound(found)) return found;
  }
  return ChunkState::kUnknown;
}

absl::StatusOr<bool> TensorsRemoved(const Database& database, uint32_t run, const v1::Call& call) {
  absl::StatusOr<ChunkState> state = ChunkState::kStored;
  ForEachDigest(call, [&](std::string_view digest) {
    if (state.ok() && *state != ChunkState::kRemoved) state = StateOfChunk(database, run, digest);
  });
  ABSL_RETURN_IF_ERROR(state.status());
  return *state == ChunkState::kRemoved;
}

absl::StatusOr<std::vector<PlacedChunk>> ChunksFrom(const Database& database, uint32_t run,
                                                    uint64_t offset, size_t limit) {
  std::vector<PlacedChunk> chunks;
  const auto keep_first = [&] {
    std::ranges::sort(chunks, {}, &PlacedChunk::offset);
    chunks.resize(std::min(chunks.size(), limit));
  };
  ABSL_RETURN_IF_ERROR(database.ScanChunkEntries(
      keys::Chunks(run), [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
        const std::string_view digest = keys::ParseChunk(key);
        if (key != keys::ChunkPlace(run, digest)) return true;
        ABSL_ASSIGN_OR_RETURN(const auto place, ParseStored<stored::Place>(value));
        if (place.offset() < offset) return true;
        chunks.push_back({.offset = place.offset(), .size = place.size()});
        std::ranges::copy(digest, chunks.back().digest.begin());
        if (chunks.size() == 2 * limit) keep_first();
        return true;
      }));
  keep_first();
  return chunks;
}

}  // namespace probe
