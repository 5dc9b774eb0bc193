#include "common/base/digest.h"

#include <cstring>

// xxHash picks its vector width when compiled. On x86 this file is compiled a second time, for
// AVX2, with xxHash's hook for an AVX-512 variant as well, and the processor decides among the
// three.
#ifdef PROBE_DIGEST_FOR_AVX2
#define XXH_X86DISPATCH
#define XXH_DISPATCH_AVX512 1
#define XXH_TARGET_AVX512 __attribute__((target("avx512f")))
#endif
#define XXH_INLINE_ALL
// Tensors mostly come from main memory, for which the default of 320 bytes is too near.
#define XXH_PREFETCH_DIST 1536
#include <xxhash.h>

namespace probe {
namespace {

Digest Canonical(XXH128_hash_t hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, hash);
  Digest digest;
  std::memcpy(digest.data(), canonical.digest, digest.size());
  return digest;
}

}  // namespace

Digest DigestWithAvx2(const void* data, size_t size);
// Only for more than XXH3_MIDSIZE_MAX bytes; shorter input needs no vectors.
Digest LongDigestWithAvx512(const void* data, size_t size);

#ifdef PROBE_DIGEST_FOR_AVX2
Digest DigestWithAvx2(const void* data, size_t size) { return Canonical(XXH3_128bits(data, size)); }

namespace {
XXH_TARGET_AVX512 XXH128_hash_t HashWithAvx512(const void* data, size_t size) {
  return XXH3_hashLong_128b_internal(data, size, XXH3_kSecret, sizeof XXH3_kSecret,
                                     XXH3_accumulate_avx512, XXH3_scrambleAcc_avx512);
}
}  // namespace

Digest LongDigestWithAvx512(const void* data, size_t size) {
  return Canonical(HashWithAvx512(data, size));
}
#else
Digest DigestOf(const void* data, size_t size) {
#ifdef __x86_64__
  if (size > XXH3_MIDSIZE_MAX && __builtin_cpu_supports("avx512f")) {
    return LongDigestWithAvx512(data, size);
  }
  if (__builtin_cpu_supports("avx2")) return DigestWithAvx2(data, size);
#endif
  return Canonical(XXH3_128bits(data, size));
}
#endif

}  // namespace probe
