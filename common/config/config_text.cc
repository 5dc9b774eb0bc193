#include "common/config/config_text.h"

#include <array>
#include <cstdio>

#include <iconv.h>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/file_failure.h"

namespace probe {
namespace {

absl::StatusOr<std::string> ReadUpToLimit(const std::string& path) {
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

}  // namespace

absl::Status ConfigTooLarge(std::string_view origin) {
  return absl::InvalidArgumentError(
      absl::StrCat(origin, " is larger than ", kMaxConfigBytes >> 20,
                   " MiB, which is the limit for a config or a mapping. Is it the right file?"));
}

absl::StatusOr<std::string> ReadConfigText(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadUpToLimit(path));
  // UTF-16 begins with a byte order mark, or has a zero byte beside its first, ASCII, character.
  const bool little = text.starts_with("\xff\xfe") || text.find('\0') == 1;
  if (little || text.starts_with("\xfe\xff") || text.starts_with('\0')) {
    std::string wide = std::exchange(text, std::string(2 * text.size(), '\0'));
    char *in = wide.data(), *out = text.data();
    size_t in_left = wide.size(), out_left = text.size();
    iconv_t decoder = iconv_open("UTF-8", little ? "UTF-16LE" : "UTF-16BE");
    iconv(decoder, &in, &in_left, &out, &out_left);
    iconv_close(decoder);
    if (in_left > 0) {
      return absl::InvalidArgumentError(absl::StrCat(path, " is not valid UTF-16 at byte ",
                                                     wide.size() - in_left, "; save it as UTF-8"));
    }
    text.resize(text.size() - out_left);
  }
  return std::string(absl::StripPrefix(text, "\xef\xbb\xbf"));
}

}  // namespace probe
