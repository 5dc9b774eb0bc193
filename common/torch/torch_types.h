// What the two users of torch, capture and replay, must agree on. It needs no protobuf, so that
// capture can include it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/ScalarType.h>

#include "common/operators/operator_facts.h"

namespace probe {

// By their numbers in v1::DType.
inline constexpr std::array kScalarTypes = {c10::ScalarType::Undefined,
                                            c10::kBool,
                                            c10::kByte,
                                            c10::kChar,
                                            c10::kShort,
                                            c10::kInt,
                                            c10::kLong,
                                            c10::kUInt16,
                                            c10::kUInt32,
                                            c10::kUInt64,
                                            c10::kHalf,
                                            c10::kBFloat16,
                                            c10::kFloat,
                                            c10::kDouble,
                                            c10::kComplexHalf,
                                            c10::kComplexFloat,
                                            c10::kComplexDouble,
                                            c10::kFloat8_e4m3fn,
                                            c10::kFloat8_e5m2,
                                            c10::kFloat8_e4m3fnuz,
                                            c10::kFloat8_e5m2fnuz,
                                            c10::kFloat8_e8m0fnu};

// 0 for a type that probe cannot read.
inline int32_t DTypeNumber(c10::ScalarType type) {
  const auto* found = std::find(kScalarTypes.begin(), kScalarTypes.end(), type);
  return found == kScalarTypes.end() ? 0 : static_cast<int32_t>(found - kScalarTypes.begin());
}

// Whether an ATen operator returns a view of an argument, or turns one into another view.
inline bool IsView(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  const std::string_view name = schema.name();
  const bool returns_alias =
      !schema.returns().empty() && schema.returns()[0].alias_info() != nullptr;
  return name.starts_with("aten::") &&
         ((returns_alias && !schema.is_mutable()) || handle.hasTag(at::Tag::inplace_view) ||
          HasFact(name, Fact::kUndeclaredView));
}

}  // namespace probe
