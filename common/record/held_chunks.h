// The chunks of one call, where all of them are in memory.
#pragma once

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "common/record/content.h"

namespace probe {

// Their bytes, by their digests.
using HeldChunks = absl::flat_hash_map<std::string_view, std::string_view>;

// As AssembleContent.
inline absl::Status AssembleFrom(const HeldChunks& chunks, const v1::Content& content, char* out) {
  const auto source = [&](std::string_view digests, auto take) -> absl::Status {
    for (; !digests.empty(); digests.remove_prefix(sizeof(Digest))) {
      const auto found = chunks.find(digests.substr(0, sizeof(Digest)));
      if (found == chunks.end()) return absl::NotFoundError("its bytes were not kept");
      ABSL_RETURN_IF_ERROR(take(found->second));
    }
    return absl::OkStatus();
  };
  return AssembleContent(content, source, out);
}

}  // namespace probe
