#include "benchmarks/native/read.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/native/read.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace probe::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

uint8_t OrAll(const uint8_t* bytes, size_t size) {
  const hn::CappedTag<uint8_t, 64> d;
  const size_t lanes = hn::Lanes(d);
  auto first = hn::Zero(d), second = first;
  size_t at = 0;
  for (; at + 4 * lanes <= size; at += 4 * lanes) {
    first = hn::Or3(first, hn::LoadU(d, bytes + at), hn::LoadU(d, bytes + at + lanes));
    second =
        hn::Or3(second, hn::LoadU(d, bytes + at + 2 * lanes), hn::LoadU(d, bytes + at + 3 * lanes));
  }
  uint8_t parts[64] = {};
  hn::StoreU(hn::Or(first, second), d, parts);
  uint8_t all = 0;
  for (const uint8_t part : parts) all |= part;
  for (; at < size; ++at) all |= bytes[at];
  return all;
}

}  // namespace probe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace probe {

HWY_EXPORT(OrAll);

uint8_t JustRead(const void* data, size_t size) {
  return HWY_DYNAMIC_DISPATCH(OrAll)(static_cast<const uint8_t*>(data), size);
}

}  // namespace probe
#endif
