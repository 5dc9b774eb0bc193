// The error of a system call on a file.
#pragma once

#include <cerrno>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace probe {

// "cannot VERB PATH", with the reason that errno gives.
inline absl::Status FileFailure(std::string_view verb, const std::filesystem::path& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb, " ", path.string()));
}

}  // namespace probe
