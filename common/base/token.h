// What tells one attempt from another; see v1::Hello.token.
#pragma once

#include <sys/random.h>

#include <cerrno>
#include <string>

#include "absl/status/statusor.h"

namespace probe {

inline absl::StatusOr<std::string> NewToken() {
  std::string token(16, '\0');
  if (getentropy(token.data(), token.size()) == 0) return token;
  return absl::ErrnoToStatus(errno, "no random bytes");
}

}  // namespace probe
