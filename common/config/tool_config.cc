#include "common/config/tool_config.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMostSteps = int64_t{1} << 31;

// Here `scope` is not a range: it names each API's record in full.
void ReadApis(ConfigObject section, ClientConfig& config) {
  config.list = section.Strings("list");
  const std::vector<std::string> scope = section.Strings("scope");
  if (scope.empty()) return;
  if (!config.list.empty()) return section.Reject("scope", R"(cannot be used with "list")");
  for (const std::string& name : scope) {
    const std::optional<ScopeEnd> end = ParseScopeEnd(name);
    if (!end || end->module) {
      section.Reject("scope", absl::StrCat("has \"", name, "\", which is no full name of an API, ",
                                           "like Functional.linear.0.forward"));
    } else if (end->backward != config.backward) {
      section.Warn("scope",
                   absl::StrCat("has \"", name, R"(", which is not of this "fuzz_stage")"));
    }
  }
  config.list = scope;
  config.list_key = "scope";
}

void ReadOperators(ConfigObject section, const ClientConfig& config, Json& read) {
  const std::vector<std::string> operators = section.Strings("fix_ops");
  const std::string run = section.String("fix_from");
  for (const std::string& name : operators) {
    if (absl::StrContains(name, "::") || absl::StrContains(name, '.')) continue;
    section.Reject("fix_ops", absl::StrCat("has \"", name, "\", which is no operator's name, like ",
                                           "aten::mm or aten::sum.dim_IntList"));
  }
  read["fix_ops"] = operators;
  read["fix_from"] = run;
  read["load_library"] = section.Strings("load_library");
  if (operators.empty() && run.empty()) return;
  const char* key = run.empty() ? "fix_ops" : "fix_from";
  if (section.Has("handler_type") && read["handler_type"] != "fix") {
    section.Reject(key, R"(needs "handler_type" to be fix)");
  }
  if (!config.list.empty()) {
    section.Reject(key, R"(cannot be used with "scope" or "list", which name APIs)");
  }
  read["handler_type"] = "fix";
}

void TakeServer(ConfigObject section, ClientConfig& config, Json& read) {
  read["host"] = config.host;
  read["port"] = config.port;
  read["tls_path"] = config.tls_path;
  read["tls_server_name"] = config.tls_server_name;
  read["tls_passphrase_file"] = config.tls_passphrase_file;
  if (!config.nfs_path.empty()) section.Warn("nfs_path", "is not used by this task");
  if (!config.host.empty() && section.String("fix_from").empty()) {
    section.Warn("host", R"(is used by this task only to look up "fix_from")");
  }
  config.host.clear();
  config.nfs_path.clear();
}

bool AreBounds(const Json& bounds) {
  const auto fits = [](const Json& bound) {
    return bound.is_number() && std::abs(bound.get<double>()) <= 0x1p63;
  };
  const auto out_of_order = [](const Json& a, const Json& b) { return !(a < b); };
  return bounds.is_array() && std::all_of(bounds.begin(), bounds.end(), fits) &&
         std::adjacent_find(bounds.begin(), bounds.end(), out_of_order) == bounds.end();
}

}  // namespace

std::string ReadFreeBenchmark(ConfigObject section, ClientConfig& config) {
  const std::string mode = section.Choice(
      "pert_mode",
      {"improve_precision", "add_noise", "bit_noise", "change_value", "no_change", "to_cpu"});
  const bool preheats = section.Boolean("if_preheat", false);
  config.backward = section.Choice("fuzz_stage", {"forward", "backward"}) == "backward";
  config.forward = !config.backward;
  Json read = {{"pert_mode", mode},
               {"handler_type", section.Choice("handler_type", {"check", "fix"})},
               {"fuzz_stage", config.backward ? "backward" : "forward"},
               {"if_preheat", preheats},
               {"preheat_step", section.Integer("preheat_step", 15, 1, kMostSteps)},
               {"max_sample", section.Integer("max_sample", 15, 1, kMostSteps)}};
  section.Choice("fuzz_level", {"L1"});
  // "npu" stands for wherever the API ran.
  const bool on_cpu = section.Choice("fuzz_device", {"npu", "cpu"}) == "cpu";
  if (section.Has("fuzz_device") && on_cpu != (mode == "to_cpu")) {
    section.Reject("fuzz_device", R"(must be cpu if "pert_mode" is to_cpu, and npu otherwise)");
  }
  ReadApis(section, config);
  read["names_apis"] = !config.list.empty();
  ReadOperators(section, config, read);
  TakeServer(section, config, read);

  if (preheats && mode == "to_cpu") section.Warn("if_preheat", "has no effect with to_cpu");
  config.writes_nothing = read["handler_type"] == "fix";
  if (config.writes_nothing) {
    if (mode != "improve_precision" && mode != "to_cpu") {
      section.Reject("pert_mode", "must be improve_precision or to_cpu for handler fix");
    }
    if (preheats) section.Reject("if_preheat", "must be false for handler fix");
    if (config.backward && read["fix_ops"].empty() && section.String("fix_from").empty()) {
      section.Reject("fuzz_stage", R"(must be forward for handler fix; "fix_ops" and "fix_from" )"
                                   "reach the backward pass too");
    }
  }
  return read.dump();
}

std::string ReadGradProbe(ConfigObject section) {
  // As text, since 1 and 1.0 give different column headers.
  const Json bounds = Json::parse(section.Text("bounds", "[-1, 0, 1]"));
  if (!AreBounds(bounds)) {
    section.Reject("bounds", "must be a list of strictly rising numbers within the range of int64");
  }
  return Json{{"grad_level", section.Choice("grad_level", {"L1", "L0", "L2"})},
              {"param_list", section.Strings("param_list")},
              {"sign_files", section.Choice("sign_files", {"packed", "msprobe"})},
              {"bounds", bounds}}
      .dump();
}

}  // namespace probe
