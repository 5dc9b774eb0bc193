// The server's and the workers' messages, on standard error.
#pragma once

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace probe {

// Writes one line, whatever the parts hold.
template <typename... Parts>
void Log(const Parts&... parts) {
  std::fputs(("probe-server: " + Printable(absl::StrCat(parts...)) + "\n").c_str(), stderr);
}

}  // namespace probe
