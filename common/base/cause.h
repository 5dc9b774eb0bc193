// Lets code tell apart two errors that have the same status code. A message is for people and may
// be reworded, so nothing reads one. A cause is a fixed word, such as "store_in_use".
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace probe {

inline constexpr std::string_view kCausePayload = "probe/cause";

// Another process has the store open. The log's event `cannot_start` gives it too.
inline constexpr std::string_view kStoreInUse = "store_in_use";

inline absl::Status WithCause(absl::Status status, std::string_view cause) {
  status.SetPayload(kCausePayload, absl::Cord(cause));
  return status;
}

// Empty if the status was given none.
inline std::string CauseOf(const absl::Status& status) {
  return std::string(status.GetPayload(kCausePayload).value_or(absl::Cord()));
}

}  // namespace probe
