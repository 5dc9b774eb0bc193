// Sizes and ages as people type and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace probe {

// "500GiB", "2T", "1.5 TB", "4096". KB, MB, GB, TB and PB are powers of 1000; K, Ki and KiB and
// their like are powers of 1024. Case does not matter.
absl::StatusOr<uint64_t> ParseBytes(std::string_view text);

// "7d", "12h", "1d12h", "90 minutes", "2w". It must have a unit, and be above zero.
absl::StatusOr<absl::Duration> ParseAge(std::string_view text);

// "312 B", "1.5 GiB".
std::string BytesText(uint64_t bytes);

}  // namespace probe
