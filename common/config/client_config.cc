#include "common/config/client_config.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/config/monitor_destination.h"
#include "common/config/tool_config.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr int64_t kLeastQueueBytes = int64_t{1} << 20;

void ReadScope(ConfigObject section, ClientConfig& config) {
  const std::vector<std::string> names = section.Strings("scope");
  if (names.empty()) return;
  if (config.level == "L2") return section.Reject("scope", "must be empty at level L2");
  if (names.size() != 2) {
    return section.Reject("scope", "must be empty, or the names of a first and a last record");
  }
  for (const std::string& name : names) {
    const std::optional<ScopeEnd> end = ParseScopeEnd(name);
    if (!end) {
      return section.Reject("scope", absl::StrCat("has \"", name, "\", which is no full name like ",
                                                  "Functional.linear.0.forward or ",
                                                  "Module.head.Linear.backward.0"));
    }
    if (config.level == (end->module ? "L1" : "L0")) {
      return section.Reject(
          "scope", absl::StrCat("has \"", name, "\", but level ", config.level, " records no ",
                                end->module ? "module" : "API", "; level mix does"));
    }
    config.scope.push_back(*end);
  }
}

void ReadDataMode(ConfigObject section, ClientConfig& config) {
  const std::vector<std::string> modes = section.Strings("data_mode");
  if (modes == std::vector<std::string>{"all"}) return;
  const auto has = [&](const char* mode) { return std::ranges::count(modes, mode); };
  if (has("forward") + has("backward") + has("input") + has("output") != std::ssize(modes)) {
    section.Reject("data_mode",
                   R"(must be ["all"], or any of forward, backward, input and output)");
  }
  config.forward = has("forward") > 0 || has("backward") == 0;
  config.backward = has("backward") > 0 || has("forward") == 0;
  config.inputs = has("input") > 0 || has("output") == 0;
  config.outputs = has("output") > 0 || has("input") == 0;
}

void ReadFilters(ConfigObject section, ClientConfig& config) {
  ReadScope(section, config);
  ReadDataMode(section, config);
  config.list = section.Strings("list");
  if (config.level == "L2" && config.list.size() != 1) {
    section.Reject("list", "must have exactly one entry at level L2: the API to look into");
  }
  config.tensor_list = section.Strings("tensor_list");
  if (config.level == "debug" && !config.tensor_list.empty()) {
    section.Warn("tensor_list", "has no effect at level debug");
  }
  config.checksums = section.Choice("summary_mode", {"statistics", "md5"}) == "md5";
  section.Choice("file_format", {"npy", "bin"});
}

void ReadRun(ConfigObject file, ClientConfig& config) {
  config.run = file.String("run");
  if (const absl::Status valid = ValidateRunName(config.run); file.Has("run") && !valid.ok()) {
    file.Reject("run", "is invalid: " + std::string(valid.message()));
  }
}

// "host" is one server, a list, or a pattern in which {} stands for each number below "replicas".
void ReadServers(ConfigObject section, ClientConfig& config) {
  const int64_t port = section.Integer("port", -1, 1, 65535);
  config.port = port == -1 ? kDefaultPort : static_cast<int>(port);
  const int64_t replicas = section.Integer("replicas", 0, 1, kMostServers);
  std::vector<std::string> hosts;
  if (section.Text("host", "").starts_with('[')) {
    hosts = section.Strings("host");
    if (hosts.empty()) section.Reject("host", "must not be an empty list");
    if (replicas != 0 && replicas != std::ssize(hosts)) {
      section.Reject("replicas", R"(must be left out, or be the length of the list "host")");
    }
  } else if (const std::string host = section.String("host"); absl::StrContains(host, "{}")) {
    if (replicas == 0) section.Reject("host", R"(has {}, and so needs "replicas")");
    for (int64_t i = 0; i < replicas; ++i) {
      hosts.push_back(absl::StrReplaceAll(host, {{"{}", absl::StrCat(i)}}));
    }
  } else if (!host.empty()) {
    if (replicas > 1) section.Reject("replicas", R"(needs {} in "host", for the server's number)");
    config.servers.push_back({host, config.port});
  }
  for (const std::string& host : hosts) {
    const std::optional<ServerAddress> server = ServerAddress::Parse(host, config.port);
    if (!server || server->host.empty() || absl::StrContains(host, "{}")) {
      return section.Reject(
          "host", absl::StrCat("has \"", host, "\", which is neither HOST nor HOST:PORT"));
    }
    config.servers.push_back(*server);
  }
  if (config.servers.empty()) return;
  config.host = config.servers[0].host;
  config.port = config.servers[0].port;
}

std::string FromEnvironment(const char* variable, const std::string& fallback = "") {
  const char* value = std::getenv(variable);
  return value == nullptr ? fallback : value;
}

// The variables are those of the `probe` command. The section's own keys win over them.
void ReadServerFromEnvironment(ConfigObject section, ClientConfig& config) {
  const std::string address = FromEnvironment("PROBE_SERVER");
  if (address.empty()) return;
  const std::optional<ServerAddress> server = ServerAddress::Parse(address, config.port);
  if (!server || server->host.empty()) {
    return section.Reject("host", absl::StrCat("is missing, and PROBE_SERVER is \"", address,
                                               "\", which is neither HOST nor HOST:PORT"));
  }
  config.servers = {*server};
  config.host = server->host;
  config.port = server->port;
  config.tls_path = section.String("tls_path", FromEnvironment("PROBE_TLS_PATH", "./"));
  config.tls_server_name =
      section.String("tls_server_name", FromEnvironment("PROBE_TLS_SERVER_NAME"));
}

// With `needs_server`, the config names no folder for the calls to go to instead.
void ReadDestination(ConfigObject section, ClientConfig& config, bool needs_server) {
  ReadServers(section, config);
  config.tls_path = section.String("tls_path", "./");
  config.tls_server_name = section.String("tls_server_name");
  config.tls_passphrase_file = section.String("tls_passphrase_file");
  config.nfs_path = section.String("nfs_path");
  // msprobe gives up on backward for the sake of recomputation. probe tells the two apart.
  section.Boolean("online_run_ut_recompute", false);
  if (config.to_dump_folder() && section.Boolean("online_run_ut", needs_server))
    ReadServerFromEnvironment(section, config);
  const bool online = section.Boolean("online_run_ut", !config.to_dump_folder());
  if (!online && config.task == "tensor") {
    if (!config.to_dump_folder()) {
      section.Warn(config.host.empty() ? "nfs_path" : "host",
                   "is not used, since \"online_run_ut\" is false");
    }
    config.host.clear();
    config.nfs_path.clear();
  } else if (!config.nfs_path.empty()) {
    config.host.clear();
  } else if (online && config.host.empty()) {
    section.Reject("host", R"(is needed, or "nfs_path", since "online_run_ut" is true)");
  }
}

// `budgeted` is where the key "budget" is read from.
void ReadLimits(ConfigObject file, ConfigObject budgeted, ClientConfig& config) {
  config.queue_bytes =
      file.Integer("queue_bytes", config.queue_bytes, kLeastQueueBytes, int64_t{1} << 50);
  config.spool_path = file.String("spool_path");
  config.spool_bytes = file.Integer("spool_bytes", config.spool_bytes, 0, int64_t{1} << 50);
  if (config.spool_bytes < kLeastQueueBytes &&
      (config.spool_bytes > 0 || !config.nfs_path.empty())) {
    file.Reject("spool_bytes", config.nfs_path.empty()
                                   ? "must be at least 1048576, or 0 for no spool"
                                   : R"(must be at least 1048576 with "nfs_path")");
  }
  if (const auto limit = file.Number("block_seconds")) config.block_limit = absl::Seconds(*limit);
  if (const auto limit = file.Number("exit_wait_seconds")) {
    config.exit_limit = absl::Seconds(*limit);
  }
  if (const auto limit = file.Number("verdict_wait_seconds")) {
    config.verdict_limit = absl::Seconds(*limit);
  }
  if (const auto budget = budgeted.Number("budget")) {
    config.budget = *budget;
    if (*budget == 0 || *budget > 1) {
      budgeted.Reject("budget", "must be above 0 and at most 1; 0.03 allows 3% more time");
    }
  }
  // The ring shares the queue's memory, and must leave room for what is being sent.
  if (file.Boolean("flight_recorder", false)) config.recorder_bytes = config.queue_bytes / 4 * 3;
  for (const auto& [key, set] : {std::pair("budget", config.budget > 0),
                                 std::pair("flight_recorder", config.recorder_bytes > 0)}) {
    if (set && (config.task != "tensor" || config.to_dump_folder())) {
      file.Reject(key, R"(needs task "tensor" with a "host" or an "nfs_path" to send calls to)");
    }
    if (set && (config.level == "L2" || config.level == "debug")) {
      file.Reject(key, "needs level L0, L1 or mix");
    }
    if (set && !config.scope.empty())
      file.Reject(key, R"(cannot be used with "scope"; "list" can)");
  }
}

void ReadOverflowCheck(ConfigObject section, ClientConfig& config) {
  config.overflow_limit = section.Integer("overflow_nums", 1, INT64_MIN, INT64_MAX);
  if (config.overflow_limit == 0 || config.overflow_limit < -1) {
    section.Reject("overflow_nums", "must be above 0, or -1 for no limit");
  }
  // It chooses among Ascend's hardware flags, and under PyTorch msprobe too ignores it.
  section.Choice("check_mode", {"all", "aicore", "atomic"});
  config.recorder_bytes = config.queue_bytes / 4 * 3;
}

// For a file that names no task, and so gets task statistics. If it has only another task's
// section, that task was probably meant.
void NoteUnreadSection(ConfigObject file, bool has_dump_path) {
  if (file.Has("statistics")) return;
  for (const std::string& task : TaskNames()) {
    if (task == "run_ut" || !file.Has(task)) continue;
    const std::string problem = absl::StrCat("is missing, so the section \"", task,
                                             "\" is not read. Add \"task\": \"", task, "\"");
    return has_dump_path ? file.Warn("task", problem) : file.Reject("task", problem);
  }
}

}  // namespace

std::optional<ScopeEnd> ParseScopeEnd(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, '.');
  if (parts.size() < 4) return std::nullopt;
  ScopeEnd end{.module = parts.front() == "Module"};
  std::string_view number = parts[parts.size() - 2], direction = parts.back();
  if (end.module) std::swap(number, direction);
  end.name = absl::StrJoin(parts.begin() + (end.module ? 1 : 0), parts.end() - 2, ".");
  end.backward = direction == "backward";
  if (!absl::SimpleAtoi(number, &end.index) || (!end.backward && direction != "forward")) {
    return std::nullopt;
  }
  return end;
}

const std::vector<std::string>& TaskNames() {
  static const auto* const names =
      new std::vector<std::string>{"statistics",     "tensor", "structure", "overflow_check",
                                   "free_benchmark", "run_ut", "grad_probe"};
  return *names;
}

const std::vector<std::string>& ClientKeys() {
  static const auto* const keys = new std::vector<std::string>(absl::StrSplit(
      "task dump_path level rank step async_dump enable_dataloader run queue_bytes block_seconds "
      "exit_wait_seconds budget flight_recorder spool_path spool_bytes first_step first_steps "
      "on_fail verdict_wait_seconds rerun",
      ' '));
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
  config.task = source("task").Choice("task", TaskNames());
  if (config.task == "run_ut") {
    source("task").Reject("task", "is run_ut, which is for probe-server and probe check");
  }
  if (!source("task").Has("task")) NoteUnreadSection(file, source("dump_path").Has("dump_path"));
  config.level = source("level").Choice("level", {"L1", "L0", "L2", "mix", "debug"});
  if (config.task == "structure" && config.level != "L0" && config.level != "mix") {
    if (source("level").Has("level")) source("level").Warn("level", "is mix for task structure");
    config.level = "mix";
  }
  config.steps = source("step").Ranges("step");
  config.first_step = file.Integer("first_step", 0, 0, (int64_t{1} << 62) - 1);
  if (ConfigObject given = source("first_steps"); given.Has("first_steps"))
    config.first_steps = given.Integer("first_steps", 1, 1, int64_t{1} << 62);
  config.ranks = file.Ranges("rank");
  ReadRun(source("run"), config);
  // Tensors always leave a device without a wait, which is all that this asks for.
  file.Boolean("async_dump", false);
  config.follows_dataloader = file.Boolean("enable_dataloader", false);

  const ConfigObject section = source(config.task.c_str()).Object(config.task);
  const bool is_tool = config.task == "free_benchmark" || config.task == "grad_probe";
  ReadDestination(section, config, !is_tool && !source("dump_path").Has("dump_path"));
  if (config.task == "free_benchmark") {
    if (config.level != "L1") source("level").Reject("level", "must be L1 for task free_benchmark");
    config.tool_section = ReadFreeBenchmark(section, config);
  } else if (config.task == "grad_probe") {
    config.tool_section = ReadGradProbe(section);
  } else if (config.task != "structure") {
    ReadFilters(section, config);
  }
  ReadLimits(file, source("budget"), config);
  config.raises_on_fail = source("on_fail").Choice("on_fail", {"warn", "raise"}) == "raise";
  if (config.raises_on_fail && (config.host.empty() || !config.tool_section.empty())) {
    source("on_fail").Reject(
        "on_fail", R"(needs a server, since only that gives verdicts; name one with "host")");
  }
  config.reruns = source("rerun").Boolean("rerun", false);
  if (config.reruns && (config.task != "tensor" || config.budget > 0)) {
    source("rerun").Reject("rerun", R"(needs the task "tensor" and whole steps, with no budget)");
  }
  if (config.first_steps > 0 && !config.tool_section.empty()) {
    source("first_steps").Reject("first_steps", R"(does not apply to this task; use "step")");
  }
  if (config.task == "overflow_check") {
    ReadOverflowCheck(section, config);
    if (config.level == "L2" || config.level == "debug") {
      source("level").Reject("level", "must be L0, L1 or mix for task overflow_check");
    }
  }
  config.dump_path = source("dump_path").String("dump_path");
  if (config.spool_path.empty())
    config.spool_path = std::filesystem::path(config.dump_path) / kDefaultSpoolName;
  if (!config.tool_section.empty()) {
    if (config.dump_path.empty() && !config.writes_nothing) file.Reject("dump_path", "is needed");
  } else if (config.to_dump_folder() && config.dump_path.empty()) {
    file.Reject(
        "dump_path",
        absl::StrCat("is missing, so the calls have nowhere to go. Set it to a folder, or name a "
                     "server with \"host\" under \"",
                     config.task, "\""));
  }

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

absl::StatusOr<ClientConfig> ReadMonitorDestination(ConfigObject file) {
  ClientConfig config{.task = "tensor", .level = "L1"};
  ReadRun(file, config);
  ReadDestination(file, config, /*needs_server=*/false);
  if (config.to_dump_folder()) file.Reject("host", R"(is needed, or "nfs_path", to send readings)");
  ReadLimits(file, file, config);
  if (config.spool_path.empty()) config.spool_path = kDefaultSpoolName;
  if (config.budget == 0 && config.recorder_bytes == 0) config.steps.ranges = {{-1, -1}};
  std::vector<std::string> unknown_keys;
  ABSL_RETURN_IF_ERROR(file.Finish(unknown_keys));
  return config;
}

std::string DefaultConfigText(ConfigObject overrides) {
  const std::string task = overrides.String("task", "tensor");
  if (FromEnvironment("PROBE_SERVER").empty() || overrides.Has("dump_path") ||
      task == "free_benchmark" || task == "grad_probe") {
    return R"({"dump_path": "dump_path"})";
  }
  // Every step whole would fill the server's disk.
  const bool unlimited = task == "tensor" && !overrides.Has("step") && !overrides.Has("budget");
  return unlimited ? R"({"task": "tensor", "first_steps": 2})" : R"({"task": "tensor"})";
}

absl::StatusOr<ClientConfig> LoadClientConfig(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(ConfigObject file, ConfigObject::Load(path));
  ABSL_ASSIGN_OR_RETURN(ConfigObject none, ConfigObject::Parse("{}", "arguments"));
  return ReadClientConfig(std::move(file), std::move(none));
}

}  // namespace probe
