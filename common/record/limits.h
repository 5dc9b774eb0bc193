// How large a call may be, beyond what record.h and layout.h say. docs/protocol.md has all limits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Of the memory that is sent. An expanded tensor may stand for more.
inline constexpr uint64_t kMaxTensorBytes = uint64_t{256} << 30;

// A call within these fits in a message, beside a usual batch.
inline constexpr uint64_t kMaxCallTensors = 1 << 18;
inline constexpr uint64_t kMaxCallValues = 1 << 21;
inline constexpr uint64_t kMaxCallBytes = 32 << 20;

// Of the text of a call's names, counted at each use.
inline constexpr uint64_t kMaxCallTextBytes = 64 << 20;

// What a rank should put in a batch. The server holds one or two of each rank's, and takes them in
// turn, so the more ranks there are the smaller they must be.
constexpr int64_t BatchBytesAmong(int64_t ranks) {
  return std::clamp<int64_t>((64 << 20) / std::max<int64_t>(ranks, 1), 128 << 10, 2 << 20);
}

// "70,000 bytes in a name; the limit is 16,384".
inline absl::Status OverLimit(uint64_t found, std::string_view what, uint64_t limit) {
  return absl::InvalidArgumentError(
      absl::StrCat(WithCommas(found), " ", what, "; the limit is ", WithCommas(limit)));
}

// InvalidArgument unless the tensor is within the limits, and its layout fits its bytes.
absl::Status ValidateTensor(const v1::Tensor& tensor);

}  // namespace probe
