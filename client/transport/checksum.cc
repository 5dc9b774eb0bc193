#include "client/transport/checksum.h"

#include <array>
#include <bit>

#include <libdeflate.h>

#include "common/record/dtype.h"

namespace probe {
namespace {

constexpr int64_t kBlock = 2048;

// The bits of each float8 value as a float32.
std::array<uint32_t, 256> WideningTable(v1::DType dtype) {
  std::array<uint32_t, 256> table{};
  for (size_t i = 0; i < table.size(); ++i) {
    const auto byte = static_cast<uint8_t>(i);
    double value = 0;
    Decode(dtype, &byte, 1, &value);
    table[i] = std::bit_cast<uint32_t>(static_cast<float>(value));
  }
  return table;
}

}  // namespace

uint32_t ChecksumOf(v1::DType dtype, const void* base, const Layout& layout, uint32_t earlier) {
  const DTypeInfo& type = Info(dtype);
  const int64_t count = layout.ElementCount();
  const bool float8 = type.floating() && type.size == 1;
  const bool widened = float8 || dtype == v1::DTYPE_BFLOAT16;
  if (count == 0) return earlier;
  if (!widened && layout.IsRowMajor()) return libdeflate_crc32(earlier, base, count * type.size);

  const auto table = float8 ? WideningTable(dtype) : std::array<uint32_t, 256>();
  std::array<uint16_t, kBlock * 8> block;
  std::array<uint32_t, kBlock> wide;
  uint32_t crc = earlier;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t length = std::min(kBlock, count - first);
    Gather(base, type.size, layout, first, length, block.data());
    if (float8) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(block.data());
      for (int64_t i = 0; i < length; ++i) wide[i] = table[bytes[i]];
    } else if (widened) {
      for (int64_t i = 0; i < length; ++i) wide[i] = uint32_t{block[i]} << 16;
    }
    crc = widened ? libdeflate_crc32(crc, wide.data(), length * sizeof(uint32_t))
                  : libdeflate_crc32(crc, block.data(), length * type.size);
  }
  return crc;
}

}  // namespace probe
