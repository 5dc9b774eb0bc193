// The training side's config.json, with msprobe's keys. docs/configuration.md lists them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/config/config_file.h"
#include "common/config/server_address.h"

namespace probe {

inline constexpr int kDefaultPort = 59208;
// Of the folder, under `dump_path` if there is one.
inline constexpr std::string_view kDefaultSpoolName = "probe-spool";

// The top-level keys that are tasks' sections in msprobe. One file may hold them all.
const std::vector<std::string>& TaskNames();
// The other top-level keys of a client, which a server that shares the file leaves alone.
const std::vector<std::string>& ClientKeys();

// One end of `scope`: the name of an API's or a module's record, in its parts.
struct ScopeEnd {
  bool module = false;
  std::string name;  // "Functional.linear", or "head.Linear".
  uint32_t index = 0;
  bool backward = false;
};

// "<Prefix>.<op>.<n>.<direction>" or "Module.<path>.<Class>.<direction>.<n>".
std::optional<ScopeEnd> ParseScopeEnd(std::string_view text);

struct ClientConfig {
  std::string task;   // Any of TaskNames() but "run_ut".
  std::string level;  // "L0", "L1", "L2", "mix" or "debug".
  std::string run;    // Empty: the caller derives one.
  Selection ranks;
  Selection steps;
  int64_t first_step = 0;
  // Only the first so many steps that the job runs are captured, whatever their numbers. 0: all.
  int64_t first_steps = 0;
  bool raises_on_fail = false;
  // The job computes references that only it can: see docs/compiled.md.
  bool reruns = false;
  bool follows_dataloader = false;

  std::vector<ScopeEnd> scope;  // None, or two.
  std::vector<std::string> list;
  std::string list_key = "list";  // Under task free_benchmark, `list` may come from "scope".
  std::vector<std::string> tensor_list;
  bool forward = true, backward = true, inputs = true, outputs = true;
  bool checksums = false;
  // Of tasks free_benchmark and grad_probe, as common/config/tool_config.h gives it; otherwise
  // empty.
  std::string tool_section;
  bool writes_nothing = false;  // `dump_path` may then be empty.

  std::string dump_path;
  // At most one of these two is set. With neither, calls are written under `dump_path`.
  std::string nfs_path;
  std::string host;
  int port = kDefaultPort;
  // If there is a `host`: it and `port`, and then any others. A rank sends to number rank mod size.
  std::vector<ServerAddress> servers;
  std::string tls_path;  // Empty: plaintext.
  std::string tls_server_name;
  std::string tls_passphrase_file;

  double budget = 0;           // The share of training's time that capture may take; 0: no limit.
  int64_t recorder_bytes = 0;  // Of `queue_bytes`; 0: there is no flight recorder.
  int64_t overflow_limit =
      0;  // Hits at which task overflow_check ends; -1: never; 0: another task.
  int64_t queue_bytes = int64_t{1} << 30;
  std::string spool_path;
  int64_t spool_bytes = int64_t{8} << 30;  // Of the spool, or of `nfs_path`; 0: there is no spool.
  // How long the server may stay silent before a full queue drops calls, and before exit gives up.
  absl::Duration block_limit = absl::Seconds(30);
  absl::Duration exit_limit = absl::Seconds(60);
  // How long exit waits for the verdicts of the last calls.
  absl::Duration verdict_limit = absl::Seconds(10);
  std::vector<std::string> warnings;

  bool to_dump_folder() const { return host.empty() && nfs_path.empty(); }
};

// `overrides` holds the constructor's arguments, under the file's top-level keys.
absl::StatusOr<ClientConfig> ReadClientConfig(ConfigObject file, ConfigObject overrides);
// The file that stands for none. It sends to PROBE_SERVER, if that is set and `overrides` have no
// `dump_path`.
std::string DefaultConfigText(ConfigObject overrides);

// With no overrides.
absl::StatusOr<ClientConfig> LoadClientConfig(const std::string& path);

}  // namespace probe
