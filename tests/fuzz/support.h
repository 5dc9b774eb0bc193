// What the fuzz targets share.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string_view>
#include <vector>

#include "common/record/dtype.h"
#include "common/record/elements.h"
#include "common/record/statistics.h"

namespace probe {

// Each target defines this.
void Fuzz(std::string_view input);

inline void Require(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: a promise is broken\n", where.file_name(), where.line());
  std::abort();
}

// Reads a tensor that has been accepted as the product does. `bytes` is copied to memory of just
// its size, so that the sanitizer sees any step outside.
inline void UseTensor(const v1::Tensor& tensor, std::string_view bytes) {
  constexpr int64_t kMostElements = 1 << 12;
  const std::vector<char> memory(bytes.begin(), bytes.end());
  const Layout layout = Layout::Of(tensor);
  const int size = Info(tensor.dtype()).size;
  const int64_t count = layout.ElementCount();
  Require(std::ssize(memory) == (tensor.packed() ? count : layout.Extent()) * size);
  Require(!layout.IsDense() || layout.Extent() == count);
  const int64_t some = std::min(count, kMostElements);
  std::vector<char> elements(some * size);
  std::vector<double> numbers(some * Info(tensor.dtype()).parts());
  for (const int64_t first : {int64_t{0}, (count - some) / 2, count - some}) {
    CopyElements(tensor, memory.data(), first, some, elements.data());
    Decode(tensor.dtype(), elements.data(), some, numbers.data());
  }
  if (count <= kMostElements && !tensor.packed()) {
    Statistics().Add(tensor.dtype(), memory.data(), layout);
  }
}

}  // namespace probe

// NOLINTNEXTLINE(misc-definitions-in-headers): a target is one file.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  probe::Fuzz({data, size});
  return 0;
}
