#include "common/digest.h"

#include <cstring>

// xxHash picks its vector width when compiled. On x86 this file is compiled a second time, for
// AVX2, and the processor decides between the two.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace probe {
namespace {

Digest Compute(const void* data, size_t size) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(data, size));
  Digest digest;
  std::memcpy(digest.data(), canonical.digest, digest.size());
  return digest;
}

}  // namespace

Digest DigestWithAvx2(const void* data, size_t size);

#ifdef PROBE_DIGEST_FOR_AVX2
Digest DigestWithAvx2(const void* data, size_t size) { return Compute(data, size); }
#else
Digest DigestOf(const void* data, size_t size) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return DigestWithAvx2(data, size);
#endif
  return Compute(data, size);
}
#endif

}  // namespace probe
