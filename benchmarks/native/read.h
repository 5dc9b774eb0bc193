// The least that anything can do with some bytes, to measure kernels against.
#pragma once

#include <cstddef>
#include <cstdint>

namespace probe {

// Loads every byte with the widest vectors that this processor has, and returns their bitwise or.
uint8_t JustRead(const void* data, size_t size);

}  // namespace probe
