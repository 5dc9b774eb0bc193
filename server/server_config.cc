#include "server/server_config.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "common/config/policy_config.h"
#include "server/log.h"
#include "server/watch/webhook.h"

namespace probe {
namespace {

// An empty name would stand for every call that is outside any API.
std::vector<std::string> ReadNames(ConfigObject& section, const std::string& key) {
  std::vector<std::string> names = section.Strings(key);
  if (std::ranges::count(names, "") > 0) section.Reject(key, "has an empty name; remove it");
  return names;
}

}  // namespace

absl::StatusOr<ServerConfig> LoadServerConfig(const std::string& file) {
  ServerConfig config;
  const char* const variable = std::getenv("PROBE_WEBHOOK_URL");
  const bool webhook_is_off = variable != nullptr && *variable == '\0';
  if (variable != nullptr && !webhook_is_off) {
    config.webhook_url = absl::StripAsciiWhitespace(variable);
    if (const absl::Status valid = CheckWebhookUrl(config.webhook_url); !valid.ok())
      return absl::InvalidArgumentError(absl::StrCat("PROBE_WEBHOOK_URL ", valid.message()));
  }
  if (file.empty()) return config;
  config.file = file;
  ABSL_ASSIGN_OR_RETURN(ConfigObject top, ConfigObject::Load(file));
  top.Allow(TaskNames());
  top.Allow(ClientKeys());
  config.replay.policy = ReadPolicy(top);

  ConfigObject section = top.Object("run_ut");
  if (const std::string host = section.String("host"); !host.empty()) config.host = host;
  if (const int64_t port = section.Integer("port", -1, 0, 65535); port != -1) config.port = port;
  config.tls_path = section.String("tls_path", config.tls_path);
  config.tls_passphrase_file = section.String("tls_passphrase_file");
  config.bench_device = section.String("bench_device", config.bench_device);
  config.libraries = section.Strings("load_library");
  config.replay.white_list = ReadNames(section, "white_list");
  config.replay.black_list = ReadNames(section, "black_list");
  config.replay.rank_list = section.Ranges("rank_list");
  config.replay.error_data_path = section.String("error_data_path");
  if (const std::string url = section.String("webhook_url"); !url.empty() && !webhook_is_off) {
    config.webhook_url = url;
    if (const absl::Status valid = CheckWebhookUrl(url); !valid.ok())
      section.Reject("webhook_url", valid.message());
  }
  section.Boolean("is_online", true);
  config.nfs_path = section.String("nfs_path");

  std::vector<std::string> warnings;
  const absl::Status status = top.Finish(warnings);
  for (const std::string& warning : warnings) LogEvent(Level::kWarning, "config_warning", warning);
  ABSL_RETURN_IF_ERROR(status);
  return config;
}

}  // namespace probe
