#include "common/record/content.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace probe {

void SetContent(int64_t size, std::string_view reference, v1::Content& content) {
  content.set_size_bytes(size);
  if (size <= kInlineBytes) {
    content.set_data(reference);
  } else {
    content.set_digests(reference);
  }
}

v1::Content SplitContent(std::string_view bytes, absl::FunctionRef<void(v1::Chunk)> emit) {
  const auto size = static_cast<int64_t>(bytes.size());
  std::string digests;
  for (int64_t at = 0; size > kInlineBytes && at < size; at += kChunkBytes) {
    const std::string_view piece = bytes.substr(at, kChunkBytes);
    v1::Chunk chunk;
    chunk.set_digest(View(DigestOf(piece)));
    chunk.set_data(piece);
    digests += chunk.digest();
    emit(std::move(chunk));
  }
  v1::Content content;
  SetContent(size, size <= kInlineBytes ? bytes : digests, content);
  return content;
}

absl::Status ValidateContent(const v1::Content& content) {
  const bool in_place = content.size_bytes() <= kInlineBytes;
  const std::string& used = in_place ? content.data() : content.digests();
  const std::string& unused = in_place ? content.digests() : content.data();
  if (content.size_bytes() > uint64_t{1} << 60 || !unused.empty() ||
      static_cast<int64_t>(used.size()) != ReferenceBytes(content.size_bytes())) {
    return absl::InvalidArgumentError(absl::StrCat("content of ", content.size_bytes(),
                                                   " bytes whose data or digests do not fit it"));
  }
  return absl::OkStatus();
}

absl::Status AssembleContent(const v1::Content& content, ChunkSource source, char* out) {
  if (content.digests().empty()) {
    std::ranges::copy(content.data(), out);
    return absl::OkStatus();
  }
  uint64_t left = content.size_bytes();
  const auto misfit = [] { return absl::DataLossError("a tensor's chunks do not fit its size"); };
  ABSL_RETURN_IF_ERROR(source(content.digests(), [&](std::string_view chunk) {
    if (chunk.size() != std::min<uint64_t>(left, kChunkBytes)) return misfit();
    out = std::ranges::copy(chunk, out).out;
    left -= chunk.size();
    return absl::OkStatus();
  }));
  return left == 0 ? absl::OkStatus() : misfit();
}

}  // namespace probe
