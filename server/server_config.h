// The server's settings, and msprobe's `run_ut` file that can give them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/config/client_config.h"
#include "common/config/python_command.h"
#include "server/admin/store_limits.h"
#include "server/ingest/upload_limits.h"
#include "server/replay/settings.h"

namespace probe {

struct ServerConfig {
  std::string file;  // Empty: there is none.
  std::string data = "probe-data";
  std::string host = "127.0.0.1";
  int port = kDefaultPort;      // 0: any that is free.
  std::string tls_path = "./";  // Empty: plaintext.
  std::string tls_passphrase_file;
  std::string metrics_host = "127.0.0.1";
  int metrics_port = -1;  // Negative: none. 0: any that is free.
  int stop_seconds = 5;
  std::string webhook_url;         // Empty: none. It is a secret, and is never logged.
  std::string nfs_path;            // Empty: no folder is watched.
  std::vector<std::string> peers;  // Every server of the group, this one too. Empty: it is alone.
  int ordinal = 0;                 // Of this one among them.
  bool fewer_peers = false;
  std::string bench_device = "cpu";
  std::vector<std::string> libraries;
  std::string python = DefaultPython();
  int workers = -1;  // Negative: chosen from the number of cores.
  bool remote_workers = false;
  // If there are any, this is no server: it only runs workers for them, as their client.
  std::vector<std::string> work_for;
  std::string tls_server_name;
  int give_up_seconds = 300;  // 0: never.
  int call_seconds = 600;
  int64_t call_mib = 0;  // 0: three quarters of the memory there is.
  ReplaySettings replay;
  StoreLimits store;
  UploadLimits uploads;
};

// Logs the file's warnings.
absl::StatusOr<ServerConfig> LoadServerConfig(const std::string& file);

}  // namespace probe
