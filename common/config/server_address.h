// Where a server listens, as users write it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace probe {

// In one group. It only keeps a slip of the finger from costing much.
inline constexpr int kMostServers = 1024;

struct ServerAddress {
  std::string host;  // An IPv6 address may have brackets.
  int port = 0;

  // Of "HOST:PORT" or "HOST". Nothing if it has a port that is none, or no host before one.
  static std::optional<ServerAddress> Parse(std::string_view text, int usual_port);
  bool operator==(const ServerAddress&) const = default;
};

}  // namespace probe
