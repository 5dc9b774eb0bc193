#include "msprobe/dump/numpy_file_writer.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/record/dtype.h"

namespace probe {
namespace {

bool NumpyHas(v1::DType dtype) {
  return !Info(dtype).floating() || dtype == v1::DTYPE_FLOAT16 || dtype == v1::DTYPE_FLOAT32 ||
         dtype == v1::DTYPE_FLOAT64 || dtype == v1::DTYPE_COMPLEX64 ||
         dtype == v1::DTYPE_COMPLEX128;
}

}  // namespace

std::string NumpyFile(v1::DType dtype, std::span<const int64_t> shape, std::string_view elements) {
  constexpr size_t kPrefixBytes = 10, kAlignment = 64;
  const DTypeInfo& type = Info(dtype);
  const bool widened = !NumpyHas(dtype);
  // The first letters of torch's names are NumPy's codes.
  const char kind = type.kind == DTypeInfo::Kind::kFloat ? 'f' : type.name.front();
  std::string header = absl::StrCat(
      "{'descr': '", type.size == 1 && !widened ? "|" : "<", std::string_view(&kind, 1),
      widened ? 4 * type.parts() : type.size, "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  header.append(kAlignment - 1 - (kPrefixBytes + header.size()) % kAlignment, ' ').push_back('\n');
  std::string file("\x93NUMPY\x01", 8);
  file += {static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  file += header;
  if (!widened) return file.append(elements);
  for (size_t at = 0; at < elements.size(); at += type.size) {
    std::array<double, 2> parts{};
    Decode(dtype, elements.data() + at, 1, parts.data());
    const std::array narrow = {static_cast<float>(parts[0]), static_cast<float>(parts[1])};
    file.append(reinterpret_cast<const char*>(narrow.data()), type.parts() * sizeof(float));
  }
  return file;
}

}  // namespace probe
