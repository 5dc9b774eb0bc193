// What each element type is, and how to read it without torch.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "probe/v1/record.pb.h"

namespace probe {

struct DTypeInfo {
  enum class Kind { kUnknown, kBool, kInteger, kFloat, kComplex };

  std::string_view name;  // As torch spells it after "torch.".
  Kind kind = Kind::kUnknown;
  int size = 0;  // Bytes in an element.

  // The rest describes a floating type, or each part of a complex one.
  int mantissa_bits = 0;  // Stored ones.
  int min_exponent = 0;   // Of the least normal number.
  double max = 0;         // The greatest finite number.
  bool has_infinity = true;

  bool floating() const { return kind == Kind::kFloat || kind == Kind::kComplex; }
  // Numbers in an element.
  int parts() const { return kind == Kind::kComplex ? 2 : 1; }
  // The greatest relative error of rounding to nearest.
  double unit_roundoff() const;
  double min_normal() const;
};

// An unknown or out-of-range `dtype` gives kind kUnknown and size 0.
const DTypeInfo& Info(v1::DType dtype);

std::optional<v1::DType> DTypeNamed(std::string_view name);

// Converts `count` adjacent elements, which need no alignment, to count * parts() doubles. Exact,
// but for integers beyond 2^53.
void Decode(v1::DType dtype, const void* elements, int64_t count, double* out);

// The distance between neighbouring numbers of the floating `type` at the finite `value`.
double Ulp(const DTypeInfo& type, double value);

// The nearest number of the floating `type`, ties to even. Overflow gives an infinity, even for a
// type that has none.
double RoundTo(const DTypeInfo& type, double value);

}  // namespace probe
