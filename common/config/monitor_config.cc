#include "common/config/monitor_config.h"

#include <regex>
#include <vector>

#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/config/config_file.h"
#include "common/config/monitor_destination.h"
#include "common/record/monitoring.h"

namespace probe {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMost = int64_t{1} << 62;

// For the keys that msprobe forgives. `read` tries one on a file that holds nothing else.
template <typename Read>
Json OrDefault(ConfigObject& file, const Json& typed, const std::string& key,
               std::string_view expected, Read read) {
  if (!file.Has(key)) return read(file, key);
  ConfigObject trial = *ConfigObject::Parse(Json{{key, typed.at(key)}}.dump(), "");
  Json value = read(trial, key);
  if (std::vector<std::string> unused; !trial.Finish(unused).ok()) {
    file.Warn(key, absl::StrCat("must be ", expected, ", so it is taken as ", value.dump()));
  }
  return value;
}

// For each target, the one item that each of its slots is limited to.
Json ReadTargets(ConfigObject& file, const Json& typed) {
  static const std::regex form(R"(tensor|(?:tuple|list)(?:\[\d+\])?(?::(\d{1,9}))?|)");
  ConfigObject targets = file.Object("targets");
  Json read = Json::object();
  if (!file.Has("targets") || !typed.at("targets").is_object()) return read;
  for (const auto& [name, slots] : typed.at("targets").items()) {
    ConfigObject target = targets.Object(name);
    Json& items = read[name] = Json::object();
    for (const char* slot : {"input", "output", "input_grad", "output_grad"}) {
      // print_struct's file, whose slots are objects, is often pasted in.
      if (!target.Has(slot) || !slots.at(slot).is_string()) continue;
      const std::string selector = target.String(slot);
      std::smatch parts;
      if (selector.size() > 64 || !std::regex_match(selector, parts, form)) {
        target.Warn(slot, R"(is not like "tensor" or "tuple[2]:0", so every item is measured)");
      } else if (parts[1].matched) {
        items[slot] = std::stoi(parts[1]);
      }
    }
  }
  return read;
}

Json ReadRules(ConfigObject& alert) {
  Json rules = Json::array();
  for (ConfigObject& rule : alert.Objects("rules")) {
    if (!rule.Has("rule_name")) rule.Reject("rule_name", "is needed");
    const std::string name = rule.Choice("rule_name", {"AnomalyTurbulence", "AnomalyNan"});
    ConfigObject arguments = rule.Object("args");
    const std::optional<double> threshold = arguments.Number("threshold");
    Json read = {{"name", name}, {"threshold", threshold ? Json(*threshold) : Json()}};
    if (name == "AnomalyTurbulence") {
      if (!threshold) arguments.Reject("threshold", "is needed for " + name);
      read["warmup_steps"] = arguments.Integer("warmup_steps", 3, 1, kMost);
    }
    rules.push_back(std::move(read));
  }
  return rules;
}

// Null if readings go to no server. ReadMonitorDestination checks the keys at the top level.
Json ReadServer(ConfigObject& file, ConfigObject& alert) {
  const double threshold = alert.Number("peer_threshold").value_or(10);
  if (threshold != 0 && threshold <= 1)
    alert.Reject("peer_threshold", "must be above 1, or 0 for no such rule");
  Json keys = {{"peer_threshold", threshold},
               {"capture_steps", alert.Integer("capture_steps", 0, 0, kMaxTriggeredSteps)},
               {"max_captures", alert.Integer("max_captures", 3, 0, kMost)},
               {"send_recorder", alert.Boolean("send_recorder", true)}};
  file.Allow({kMonitorDestinationKeys.begin(), kMonitorDestinationKeys.end()});
  const auto names = [&](const char* key) {
    return file.Has(key) && file.Text(key, "") != R"("")";
  };
  if (names("host") || names("nfs_path")) return keys;
  constexpr std::string_view kUnused = R"(has no effect without "host" or "nfs_path")";
  for (const std::string key : kMonitorDestinationKeys) {
    if (file.Has(key) && key != "host" && key != "nfs_path") file.Warn(key, kUnused);
  }
  for (const auto& key : keys.items()) {
    if (alert.Has(key.key())) alert.Warn(key.key(), kUnused);
  }
  return nullptr;
}

void ReadStreams(ConfigObject& file, Json& config) {
  for (const char* key : {"xy_distribution", "all_xy", "forward_only", "backward_only",
                          "wg_distribution", "param_distribution", "mv_distribution",
                          "ur_distribution", "mg_direction", "stack_info", "print_struct"}) {
    config[key] = file.Boolean(key, false);
  }
  if (config["forward_only"] == true && config["backward_only"] == true) {
    file.Warn("backward_only", R"(and "forward_only" are both set, so neither pass is measured)");
  }
  if (config["ur_distribution"] == true && config["format"] != "tensorboard") {
    file.Warn("ur_distribution", R"(needs "format": "tensorboard", so it is switched off)");
    config["ur_distribution"] = false;
  }
  ConfigObject communication = file.Object("cc_distribution");
  config["cc_enable"] = communication.Boolean("enable", false);
  config["cc_pre_hook"] = communication.Boolean("cc_pre_hook", false);
  config["cc_log_only"] = communication.Boolean("cc_log_only", false);
  config["cc_codeline"] = communication.Strings("cc_codeline");
}

}  // namespace

absl::StatusOr<std::string> ReadMonitorConfig(const std::string& text, const std::string& origin) {
  ABSL_ASSIGN_OR_RETURN(ConfigObject file, ConfigObject::Parse(text, origin));
  const Json typed =
      Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  Json config = {{"typed", typed}, {"targets", ReadTargets(file, typed)}};

  const auto count = [&](const std::string& key, int64_t fallback, int64_t least) {
    config[key] = OrDefault(file, typed, key, absl::StrCat("an integer, ", least, " or more"),
                            [&](auto& o, auto& k) { return o.Integer(k, fallback, least, kMost); });
  };
  count("start_step", 0, 0);
  count("step_interval", 1, 1);
  count("collect_times", 100'000'000, 0);
  config["monitor_mbs_grad"] = OrDefault(file, typed, "monitor_mbs_grad", "true or false",
                                         [](auto& o, auto& k) { return o.Boolean(k, false); });
  config["format"] =
      OrDefault(file, typed, "format", "csv, tensorboard or api",
                [](auto& o, auto& k) { return o.Choice(k, {"csv", "tensorboard", "api"}); });
  ReadStreams(file, config);

  config["module_ranks"] = Json::array();
  for (const auto& [first, last] : file.Ranges("module_ranks").ranges) {
    config["module_ranks"].push_back({first, last});
  }
  config["ops"] = file.Strings("ops");
  config["eps"] = file.Number("eps").value_or(1e-8);
  config["ndigits"] = file.Integer("ndigits", 6, 1, 20);
  config["step_count_per_record"] = file.Integer("step_count_per_record", 1, 1, 1'000'000);
  config["squash_name"] = file.Boolean("squash_name", true);
  config["append_output"] = file.Strings("append_output");
  config["dynamic_on"] = file.Boolean("dynamic_on", false);
  ConfigObject alert = file.Object("alert");
  config["rules"] = ReadRules(alert);
  config["server"] = ReadServer(file, alert);
  config["dump_alerts"] = alert.Boolean("dump", false);

  std::vector<std::string> warnings;
  ABSL_RETURN_IF_ERROR(file.Finish(warnings));
  config["warnings"] = warnings;
  return config.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace probe
