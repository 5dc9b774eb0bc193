// Reads the text of a file that a user has typed: a config, a mapping or an input file.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace probe {

inline constexpr size_t kMaxConfigBytes = 8 << 20;

// The error for a file, called `origin`, that is over the limit.
absl::Status ConfigTooLarge(std::string_view origin);

// Returns the file's text in UTF-8, with no byte order mark. The file may be in UTF-8 or UTF-16.
// Reading stops at the limit, so the file may be an endless pipe.
absl::StatusOr<std::string> ReadConfigText(const std::string& path);

}  // namespace probe
