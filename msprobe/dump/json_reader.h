// Reads JSON as Python's json.dump writes it, bare NaN and Infinity included.
#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "absl/status/status.h"

namespace probe {

// Looking a key up takes time in proportion to the object's size.
using Json = nlohmann::ordered_json;

// Fills `document`. If the text is damaged or cut short, returns DataLoss with the line, and leaves
// in `document` those values, `entry_depth` containers deep, that were whole by then.
absl::Status ReadJson(std::string_view text, size_t entry_depth, Json& document);

// Null if `object` is no object, or lacks the key.
const Json& Member(const Json& object, std::string_view key);
// Empty unless `value` is a string.
std::string_view TextOf(const Json& value);

}  // namespace probe
