#include "common/config/server_address.h"

#include "absl/strings/numbers.h"

namespace probe {

std::optional<ServerAddress> ServerAddress::Parse(std::string_view text, int usual_port) {
  const size_t colon = text.rfind(':');
  const bool has_port = colon != std::string_view::npos &&
                        (text.starts_with('[') ? !text.ends_with(']') : text.find(':') == colon);
  if (!has_port) return ServerAddress{std::string(text), usual_port};
  int port = 0;
  if (colon == 0 || !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 1 || port > 65535) {
    return std::nullopt;
  }
  return ServerAddress{std::string(text.substr(0, colon)), port};
}

}  // namespace probe
