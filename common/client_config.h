// The training side's config.json, with msprobe's keys. docs/configuration.md lists them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/config_file.h"

namespace probe {

inline constexpr int kDefaultPort = 59208;

// The top-level keys that are tasks' sections in msprobe. One file may hold them all.
const std::vector<std::string>& TaskNames();
// The other top-level keys of a client, which a server that shares the file leaves alone.
const std::vector<std::string>& ClientKeys();

struct ClientConfig {
  bool with_tensors = false;  // Task "tensor", as against "statistics".
  std::string run;            // Empty: the caller derives one.
  Selection ranks;
  Selection steps;
  std::string host;
  int port = kDefaultPort;
  std::string tls_path;  // Empty: plaintext.
  int64_t queue_bytes = int64_t{1} << 30;
  // How long the server may stay silent before a full queue drops calls, and before exit gives up.
  absl::Duration block_limit = absl::Seconds(30);
  absl::Duration exit_limit = absl::Seconds(60);
  std::vector<std::string> warnings;
};

// `overrides` holds the constructor's arguments, under the file's top-level keys.
absl::StatusOr<ClientConfig> ReadClientConfig(ConfigObject file, ConfigObject overrides);

}  // namespace probe
