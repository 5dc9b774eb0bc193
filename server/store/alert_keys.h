// What the key of an alert says, for those who carry alerts from one store to another.
#pragma once

#include <optional>

#include "server/store/keys.h"

namespace probe::keys {

// Where the attempt's number lies.
inline constexpr size_t kAttemptInAlert = 37;

// The key that `alert` would have in that attempt of its rank. Nothing if it is no such key.
std::optional<std::string> SameAlertOf(const AttemptKey& key, std::string_view alert);

}  // namespace probe::keys
