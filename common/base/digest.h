// Names bytes by their content.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace probe {

// XXH3-128 in canonical form. It is no defence against a forger, so chunks are shared only within
// one run.
using Digest = std::array<char, 16>;

Digest DigestOf(const void* data, size_t size);
inline Digest DigestOf(std::string_view bytes) { return DigestOf(bytes.data(), bytes.size()); }

inline std::string_view View(const Digest& digest) { return {digest.data(), digest.size()}; }

}  // namespace probe
