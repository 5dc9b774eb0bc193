#include "common/client_config.h"

#include "absl/status/status_macros.h"
#include "common/record.h"

namespace probe {
namespace {

constexpr int64_t kLeastQueueBytes = int64_t{1} << 20;

void ReadSection(ConfigObject section, ClientConfig& config) {
  config.host = section.String("host");
  const int64_t port = section.Integer("port", -1, 1, 65535);
  config.port = port == -1 ? kDefaultPort : static_cast<int>(port);
  config.tls_path = section.String("tls_path", "./");
  if (!section.String("nfs_path").empty()) {
    section.Reject("nfs_path", R"(is not supported; give the server's "host" and "port")");
  }
  if (config.host.empty()) {
    section.Reject("host", "is needed: probe sends calls to a probe-server and writes no folder");
  }
  if (!section.Boolean("online_run_ut", true) && config.with_tensors) {
    section.Reject("online_run_ut", "must be true: probe sends tensors to a probe-server");
  }
  // These would only narrow the capture, so going on without them loses nothing.
  for (const char* key : {"scope", "list", "tensor_list"}) {
    if (!section.Strings(key).empty()) section.Warn(key, "is not supported and is ignored");
  }
  const std::vector<std::string> modes = section.Strings("data_mode");
  if (!modes.empty() && modes != std::vector<std::string>{"all"}) {
    section.Warn("data_mode", "is not supported and is ignored");
  }
  if (section.Choice("summary_mode", {"statistics", "md5"}) == "md5") {
    section.Warn("summary_mode", "\"md5\" is not supported and is ignored");
  }
  // msprobe needs to be told of recomputation; probe sees it.
  section.Boolean("online_run_ut_recompute", false);
  section.Choice("file_format", {"npy", "bin"});
}

}  // namespace

const std::vector<std::string>& TaskNames() {
  static const auto* const names =
      new std::vector<std::string>{"statistics",     "tensor", "structure", "overflow_check",
                                   "free_benchmark", "run_ut", "grad_probe"};
  return *names;
}

const std::vector<std::string>& ClientKeys() {
  static const auto* const keys = new std::vector<std::string>{"task",
                                                               "dump_path",
                                                               "level",
                                                               "rank",
                                                               "step",
                                                               "async_dump",
                                                               "enable_dataloader",
                                                               "run",
                                                               "queue_bytes",
                                                               "block_seconds",
                                                               "exit_wait_seconds"};
  return *keys;
}

absl::StatusOr<ClientConfig> ReadClientConfig(ConfigObject file, ConfigObject overrides) {
  const auto source = [&](const char* key) -> ConfigObject& {
    return overrides.Has(key) ? overrides : file;
  };
  file.Allow(TaskNames());
  file.Allow(ClientKeys());
  file.Allow({"verdicts"});

  ClientConfig config;
  const std::string task = source("task").Choice("task", TaskNames());
  config.with_tensors = task == "tensor";
  if (task != "tensor" && task != "statistics") {
    source("task").Reject("task", R"(must be "tensor" or "statistics"; no other is supported)");
  }
  const std::string level = source("level").Choice("level", {"L1", "L0", "L2", "mix", "debug"});
  if (level != "L1" && level != "mix") {
    source("level").Warn("level", "has no effect: every operator is captured, with its module");
  }
  source("dump_path").String("dump_path");
  config.steps = source("step").Ranges("step");
  config.ranks = file.Ranges("rank");
  config.run = file.String("run");
  if (const absl::Status valid = ValidateRunName(config.run); file.Has("run") && !valid.ok()) {
    file.Reject("run", "is invalid: " + std::string(valid.message()));
  }
  config.queue_bytes =
      file.Integer("queue_bytes", config.queue_bytes, kLeastQueueBytes, int64_t{1} << 50);
  if (const auto limit = file.Number("block_seconds")) config.block_limit = absl::Seconds(*limit);
  if (const auto limit = file.Number("exit_wait_seconds")) {
    config.exit_limit = absl::Seconds(*limit);
  }
  file.Boolean("async_dump", false);
  if (file.Boolean("enable_dataloader", false)) {
    file.Reject("enable_dataloader", "is not supported; call start(), stop() and step()");
  }
  ReadSection(file.Object(task), config);

  absl::Status status = overrides.Finish(config.warnings);
  status.Update(file.Finish(config.warnings));
  if (status.ok()) return config;
  // A misspelt key is often why a needed one is missing.
  std::string message(status.message());
  for (const std::string& warning : config.warnings) {
    if (warning.ends_with("\"?")) message += " (" + warning + ")";
  }
  return absl::InvalidArgumentError(message);
}

}  // namespace probe
