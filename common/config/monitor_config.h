// TrainerMon's config file. docs/monitor.md describes its keys.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace probe {

// Checks `text`, which is UTF-8, and returns a JSON object with the fields of Config in
// client/python/probe/monitor/_config.py. `origin` stands for the file in messages.
absl::StatusOr<std::string> ReadMonitorConfig(const std::string& text, const std::string& origin);

}  // namespace probe
