// How bytes become a v1::Content and come back.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/base/digest.h"
#include "probe/v1/record.pb.h"

namespace probe {

inline constexpr int64_t kInlineBytes = 128;
inline constexpr int64_t kChunkBytes = int64_t{256} << 10;
inline constexpr int64_t kMarginBytes = 64;

// The size of what stands for `size` bytes in a record: the bytes themselves, or their digests.
constexpr int64_t ReferenceBytes(int64_t size) {
  return size <= kInlineBytes ? size : (size + kChunkBytes - 1) / kChunkBytes * sizeof(Digest);
}

// Fills `content` from those ReferenceBytes(size) bytes.
void SetContent(int64_t size, std::string_view reference, v1::Content& content);

// Describes `bytes`, and passes each chunk to `emit`.
v1::Content SplitContent(std::string_view bytes, absl::FunctionRef<void(v1::Chunk)> emit);

// InvalidArgument unless the fields agree with each other.
absl::Status ValidateContent(const v1::Content& content);

// Passes the chunks that `digests` name to `take`, in order, and stops at the first error.
using ChunkSource = absl::FunctionRef<absl::Status(
    std::string_view digests, absl::FunctionRef<absl::Status(std::string_view)> take)>;

// Writes the size_bytes() bytes of a valid `content` to `out`. DataLoss if the chunks do not add
// up.
absl::Status AssembleContent(const v1::Content& content, ChunkSource source, char* out);

}  // namespace probe
