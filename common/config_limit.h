// The limit on the size of a file that configures probe: a config, a mapping or an input file.
#pragma once

#include <array>
#include <cstdio>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/file_failure.h"

namespace probe {

inline constexpr size_t kMaxConfigBytes = 8 << 20;

// The error for a file, called `origin`, that is over the limit.
inline absl::Status ConfigTooLarge(std::string_view origin) {
  return absl::InvalidArgumentError(
      absl::StrCat(origin, " is larger than ", kMaxConfigBytes >> 20,
                   " MiB, which is the limit for a config or a mapping. Is it the right file?"));
}

// Returns the file's bytes. It stops reading at the limit, so the file may be an endless pipe.
inline absl::StatusOr<std::string> ReadConfigBytes(const std::string& path) {
  std::FILE* const file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return FileFailure("read", path);
  const absl::Cleanup closer = [file] { std::fclose(file); };
  std::string bytes;
  std::array<char, 16 << 10> piece = {};
  while (std::feof(file) == 0) {
    bytes.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file));
    if (std::ferror(file) != 0) return FileFailure("read", path);
    if (bytes.size() > kMaxConfigBytes) return ConfigTooLarge(path);
  }
  return bytes;
}

}  // namespace probe
