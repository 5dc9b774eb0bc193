#include "common/record/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

namespace probe {
namespace {

using Kind = DTypeInfo::Kind;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kFloatMax = std::numeric_limits<float>::max();
constexpr double kDoubleMax = std::numeric_limits<double>::max();

// In the order of v1::DType.
constexpr std::array<DTypeInfo, v1::DType_ARRAYSIZE> kTypes = {{
    {"unknown"},
    {"bool", Kind::kBool, 1},
    {"uint8", Kind::kInteger, 1},
    {"int8", Kind::kInteger, 1},
    {"int16", Kind::kInteger, 2},
    {"int32", Kind::kInteger, 4},
    {"int64", Kind::kInteger, 8},
    {"uint16", Kind::kInteger, 2},
    {"uint32", Kind::kInteger, 4},
    {"uint64", Kind::kInteger, 8},
    {"float16", Kind::kFloat, 2, 10, -14, 65504},
    {"bfloat16", Kind::kFloat, 2, 7, -126, 0x1.fep127},
    {"float32", Kind::kFloat, 4, 23, -126, kFloatMax},
    {"float64", Kind::kFloat, 8, 52, -1022, kDoubleMax},
    {"complex32", Kind::kComplex, 4, 10, -14, 65504},
    {"complex64", Kind::kComplex, 8, 23, -126, kFloatMax},
    {"complex128", Kind::kComplex, 16, 52, -1022, kDoubleMax},
    {"float8_e4m3fn", Kind::kFloat, 1, 3, -6, 448, false},
    {"float8_e5m2", Kind::kFloat, 1, 2, -14, 57344},
    {"float8_e4m3fnuz", Kind::kFloat, 1, 3, -7, 240, false},
    {"float8_e5m2fnuz", Kind::kFloat, 1, 2, -15, 57344, false},
    {"float8_e8m0fnu", Kind::kFloat, 1, 0, -127, 0x1p127, false},
}};

double DecodeSmallFloat(v1::DType dtype, unsigned bits) {
  if (dtype == v1::DTYPE_FLOAT8_E8M0FNU) {
    return bits == 0xff ? kNan : std::ldexp(1.0, static_cast<int>(bits) - 127);
  }
  const DTypeInfo& type = Info(dtype);
  const unsigned sign = 1U << (8 * type.size - 1);
  const bool unsigned_zero =
      dtype == v1::DTYPE_FLOAT8_E4M3FNUZ || dtype == v1::DTYPE_FLOAT8_E5M2FNUZ;
  if (unsigned_zero && bits == sign) return kNan;
  const unsigned implicit_one = 1U << type.mantissa_bits;
  const unsigned mantissa = bits & (implicit_one - 1);
  const int exponent = static_cast<int>((bits & (sign - 1)) >> type.mantissa_bits);
  double magnitude = std::ldexp(exponent == 0 ? mantissa : mantissa + implicit_one,
                                std::max(exponent, 1) - 1 + type.min_exponent - type.mantissa_bits);
  if (magnitude > type.max) magnitude = type.has_infinity && mantissa == 0 ? kInfinity : kNan;
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

template <typename Stored, typename Convert>
void DecodeAs(const void* elements, int64_t count, double* out, Convert convert) {
  for (int64_t i = 0; i < count; ++i) {
    Stored stored;
    std::memcpy(&stored, static_cast<const char*>(elements) + i * sizeof stored, sizeof stored);
    out[i] = convert(stored);
  }
}

template <typename Stored>
void DecodeAs(const void* elements, int64_t count, double* out) {
  DecodeAs<Stored>(elements, count, out, [](Stored x) { return static_cast<double>(x); });
}

template <typename Stored, v1::DType kDType>
void DecodeByTable(const void* elements, int64_t count, double* out) {
  static const auto* const table = [] {
    auto* values = new std::vector<float>(size_t{1} << (8 * sizeof(Stored)));
    for (unsigned bits = 0; bits < values->size(); ++bits) {
      (*values)[bits] = static_cast<float>(DecodeSmallFloat(kDType, bits));
    }
    return values;
  }();
  DecodeAs<Stored>(elements, count, out, [values = table->data()](Stored x) { return values[x]; });
}

}  // namespace

double DTypeInfo::unit_roundoff() const { return std::ldexp(1.0, -mantissa_bits - 1); }

double DTypeInfo::min_normal() const { return std::ldexp(1.0, min_exponent); }

const DTypeInfo& Info(v1::DType dtype) {
  return kTypes[static_cast<size_t>(dtype) < kTypes.size() ? dtype : 0];
}

std::optional<v1::DType> DTypeNamed(std::string_view name) {
  for (size_t i = 1; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<v1::DType>(i);
  }
  return std::nullopt;
}

void Decode(v1::DType dtype, const void* elements, int64_t count, double* out) {
  count *= Info(dtype).parts();
  switch (dtype) {
    case v1::DTYPE_BOOL:
      return DecodeAs<uint8_t>(elements, count, out, [](uint8_t x) { return x != 0 ? 1.0 : 0.0; });
    case v1::DTYPE_UINT8:
      return DecodeAs<uint8_t>(elements, count, out);
    case v1::DTYPE_INT8:
      return DecodeAs<int8_t>(elements, count, out);
    case v1::DTYPE_INT16:
      return DecodeAs<int16_t>(elements, count, out);
    case v1::DTYPE_INT32:
      return DecodeAs<int32_t>(elements, count, out);
    case v1::DTYPE_INT64:
      return DecodeAs<int64_t>(elements, count, out);
    case v1::DTYPE_UINT16:
      return DecodeAs<uint16_t>(elements, count, out);
    case v1::DTYPE_UINT32:
      return DecodeAs<uint32_t>(elements, count, out);
    case v1::DTYPE_UINT64:
      return DecodeAs<uint64_t>(elements, count, out);
    case v1::DTYPE_FLOAT16:
    case v1::DTYPE_COMPLEX32:
      return DecodeByTable<uint16_t, v1::DTYPE_FLOAT16>(elements, count, out);
    case v1::DTYPE_BFLOAT16:
      return DecodeAs<uint16_t>(elements, count, out,
                                [](uint16_t x) { return std::bit_cast<float>(uint32_t{x} << 16); });
    case v1::DTYPE_FLOAT32:
    case v1::DTYPE_COMPLEX64:
      return DecodeAs<float>(elements, count, out);
    case v1::DTYPE_FLOAT64:
    case v1::DTYPE_COMPLEX128:
      return DecodeAs<double>(elements, count, out);
    case v1::DTYPE_FLOAT8_E4M3FN:
      return DecodeByTable<uint8_t, v1::DTYPE_FLOAT8_E4M3FN>(elements, count, out);
    case v1::DTYPE_FLOAT8_E5M2:
      return DecodeByTable<uint8_t, v1::DTYPE_FLOAT8_E5M2>(elements, count, out);
    case v1::DTYPE_FLOAT8_E4M3FNUZ:
      return DecodeByTable<uint8_t, v1::DTYPE_FLOAT8_E4M3FNUZ>(elements, count, out);
    case v1::DTYPE_FLOAT8_E5M2FNUZ:
      return DecodeByTable<uint8_t, v1::DTYPE_FLOAT8_E5M2FNUZ>(elements, count, out);
    case v1::DTYPE_FLOAT8_E8M0FNU:
      return DecodeByTable<uint8_t, v1::DTYPE_FLOAT8_E8M0FNU>(elements, count, out);
    default:
      std::fill_n(out, count, kNan);
  }
}

double Ulp(const DTypeInfo& type, double value) {
  const int exponent = value == 0 ? type.min_exponent : std::ilogb(value);
  return std::ldexp(1.0, std::max(exponent, type.min_exponent) - type.mantissa_bits);
}

double RoundTo(const DTypeInfo& type, double value) {
  if (!std::isfinite(value)) return value;
  const double step = Ulp(type, value);
  const double rounded = std::nearbyint(value / step) * step;
  return std::abs(rounded) > type.max ? std::copysign(kInfinity, value) : rounded;
}

}  // namespace probe
