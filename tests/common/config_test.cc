#include "common/base/files.h"
#include "common/base/text.h"
#include "common/config/client_config.h"
#include "common/config/config_text.h"
#include "common/config/monitor_config.h"
#include "common/config/policy_config.h"
#include "common/record/record.h"
#include "tests/support.h"

namespace probe {
namespace {

absl::StatusOr<ClientConfig> Read(std::string_view text) {
  absl::StatusOr<ConfigObject> file = ConfigObject::Parse(text, "config.json");
  if (!file.ok()) return file.status();
  return ReadClientConfig(*file, *ConfigObject::Parse("{}", "arguments"));
}

std::string Utf16(std::u16string_view text, bool little_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(little_endian ? unit : unit >> 8);
    bytes += static_cast<char>(little_endian ? unit >> 8 : unit);
  }
  return bytes;
}

TEST(ConfigTest, MsprobesOnlineTemplateIsReadWithNoWarning) {
  const auto config = Read(R"({
    "task": "tensor", "dump_path": "./dump", "rank": [0], "step": [7, "4-6"], "level": "L1",
    "enable_dataloader": false, "async_dump": false,
    "tensor": {"scope": [], "list": [], "data_mode": ["all"], "summary_mode": "statistics",
               "online_run_ut": true, "online_run_ut_recompute": false, "nfs_path": "",
               "host": "bench", "port": -1, "tls_path": ""},
    "statistics": {"scope": []}, "run_ut": {"is_online": true}})");
  ASSERT_THAT(config, IsOk());
  EXPECT_THAT(config->warnings, testing::IsEmpty());
  EXPECT_EQ(std::tie(config->host, config->port, config->tls_path),
            std::tuple("bench", kDefaultPort, ""));
  EXPECT_TRUE(config->steps.Contains(5) && config->steps.Contains(7) && !config->steps.Contains(8));
}

TEST(ConfigTest, AHostIsNotUsedWhileTheOnlineCheckIsOff) {
  const auto config = Read(R"({"task": "tensor", "dump_path": "d",
    "tensor": {"online_run_ut": false, "host": "bench", "nfs_path": "/shared"}})");
  ASSERT_THAT(config, IsOk());
  EXPECT_EQ(config->host, "");
  EXPECT_THAT(config->warnings, testing::ElementsAre(HasSubstr("\"tensor.host\" is not used")));
}

TEST(ConfigTest, TheEnvironmentsServerIsUsedOnlyWhereTheFileNamesNoOtherPlace) {
  setenv("PROBE_SERVER", "shared:7", 1);
  setenv("PROBE_TLS_PATH", "keys", 1);
  using Place = std::tuple<std::string, int, std::string>;
  for (const auto& [keys, place] : std::vector<std::pair<std::string, Place>>{
           {R"("tensor": {})", {"shared", 7, "keys"}},
           {R"("tensor": {"tls_path": "own"})", {"shared", 7, "own"}},
           {R"("tensor": {"host": "own"})", {"own", kDefaultPort, "./"}},
           {R"("tensor": {"nfs_path": "n"})", {"", kDefaultPort, "./"}},
           {R"("dump_path": "d")", {"", kDefaultPort, "./"}},
           {R"("dump_path": "d", "tensor": {"online_run_ut": true})", {"shared", 7, "keys"}}}) {
    const auto config = Read(R"({"task": "tensor", )" + keys + "}").value_or(ClientConfig{});
    EXPECT_EQ(Place(config.host, config.port, config.tls_path), place) << keys;
  }
  unsetenv("PROBE_SERVER");
  unsetenv("PROBE_TLS_PATH");
}

TEST(ConfigTest, SeveralServersAreAPatternOrAList) {
  const auto servers = [](const std::string& keys) {
    const auto config = Read(R"({"statistics": {)" + keys + "}}");
    EXPECT_THAT(config, IsOk());
    return config.value_or(ClientConfig()).servers;
  };
  using All = std::vector<ServerAddress>;
  EXPECT_EQ(servers(R"("host": "p-{}.set", "replicas": 2, "port": 7)"),
            (All{{"p-0.set", 7}, {"p-1.set", 7}}));
  EXPECT_EQ(servers(R"("host": ["a:1", "b", "[::1]:3", "::1"])"),
            (All{{"a", 1}, {"b", kDefaultPort}, {"[::1]", 3}, {"::1", kDefaultPort}}));
  EXPECT_EQ(servers(R"("host": "a", "replicas": 1)"), (All{{"a", kDefaultPort}}));
  for (const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("host": "p-{}")", R"(needs "replicas")"},
           {R"("host": "p", "replicas": 2)", "needs {}"},
           {R"("host": "p-{}", "replicas": 0)", "replicas"},
           {R"("host": ["a", "b"], "replicas": 3)", "length of the list"},
           {R"("host": [])", "empty list"},
           {R"("host": ["a", 2])", "list of strings"},
           {R"("host": ["a", "b:0"])", "neither HOST nor HOST:PORT"}}) {
    EXPECT_THAT(Read(R"({"statistics": {)" + keys + "}}").status().message(), HasSubstr(message));
  }
}

TEST(ConfigTest, EveryEncodingGivesTheSameText) {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/config.json";
  const std::string text = "{\"run\": \"训练😀\",\r\n\"statistics\": {\"host\": \"h\"}}\r\n";
  const std::u16string wide = u"{\"run\": \"训练😀\",\r\n\"statistics\": {\"host\": \"h\"}}\r\n";
  for (const std::string& bytes : {text, "\xef\xbb\xbf" + text, Utf16(u"\ufeff" + wide, true),
                                   Utf16(u"\ufeff" + wide, false), Utf16(wide, true)}) {
    ASSERT_THAT(WriteFile(path, bytes), IsOk());
    EXPECT_EQ(ReadConfigText(path).value(), text);
  }
  ASSERT_THAT(WriteFile(path, Utf16(wide, true) + "}"), IsOk());
  EXPECT_THAT(ReadConfigText(path),
              StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("not valid UTF-16")));
}

TEST(ConfigTest, TextIsMadeSafeWhateverItsBytes) {
  for (const auto& [text, valid, printable] :
       std::vector<std::tuple<std::string, std::string, std::string>>{
           {"训练😀\u00a9", "训练😀\u00a9", "训练😀\u00a9"},
           {"a\x1b[0m\x7f\u009b", "a\x1b[0m\x7f\u009b", R"(a\x1b[0m\x7f\x9b)"},
           {"\xff-\xe8\xae", "?-??", R"(\xff-\xe8\xae)"},
           {"\xed\xa0\x80 \xc0\x80", "??? ??", R"(\xed\xa0\x80 \xc0\x80)"}}) {
    EXPECT_EQ(ValidUtf8(text), valid);
    EXPECT_EQ(Printable(text), printable);
  }
}

TEST(ConfigTest, ErrorsNameTheLineAndTheKey) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"{\n\"step\": [1],\n\"step\": [2]}", "config.json:3: \"step\" appears twice"},
           {R"({"dump_path": "d", "on_fail": "raise"})", "\"on_fail\" needs a server"},
           {R"({"dump_path": "d", "on_fail": "stop"})", "\"on_fail\" must be"},
           {R"({"dump_path": "d", "first_steps": 0})", "\"first_steps\" must be"},
           {"{\n\"step\": [1,]}", "config.json:2: not valid JSON"},
           {"{\n\n\"rank\": [true]}", "config.json:3: \"rank\" must be a list of integers"},
           {R"({"step": ["6-4"]})", "\"step\" must be"},
           {R"({"step": [-1]})", "\"step\" must be"},
           {R"({"queue_bytes": 10})", "\"queue_bytes\" must be an integer from 1048576"},
           {R"({"run": "a\nb"})", "\"run\" is invalid"},
           {R"({"statistics": []})", "\"statistics\" must be an object"},
           {R"({"host": "h"})", "did you mean \"statistics.host\"?"},
           {R"({"task": "tensor"})", R"("dump_path" is missing, so the calls have nowhere to go)"},
           {R"({"tensor": {"host": "h"}})",
            R"(section "tensor" is not read. Add "task": "tensor")"},
           {"{}" + std::string(kMaxConfigBytes, ' '), "config.json is larger than 8 MiB"},
           {"{\"statistics\": {\n\"scope\": [\"Torch.add.0.forward\"]}}",
            "config.json:2: \"statistics.scope\" must be empty, or the names"},
           {R"({"statistics": {"scope": ["Torch.add.forward", "x"]}})", "which is no full name"},
           {R"({"statistics": {"scope": ["Module.a.B.forward.0", "x"]}})", "L1 records no module"},
           {R"({"statistics": {"data_mode": ["all", "input"]}})", "data_mode\" must be"},
           {R"({"level": "L2"})", "list\" must have exactly one entry"},
           {R"({"tensor": {"online_run_ut": true}, "task": "tensor"})", "host\" is needed"},
           {R"({"budget": 3})", "\"budget\" must be above 0 and at most 1"},
           {R"({"flight_recorder": true})", "needs task \"tensor\" with a \"host\""},
           {"[]", "one JSON object"},
           {"", "the file is empty"},
           {std::string(5000, '['), "nested too deeply"}}) {
    EXPECT_THAT(Read(text), StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(message)));
  }
}

TEST(ConfigTest, ASectionThatIsNotReadForWantOfATaskGetsAWarning) {
  const auto config = Read(R"({"dump_path": "d", "tensor": {}})");
  ASSERT_THAT(config, IsOk());
  EXPECT_THAT(config->warnings, testing::ElementsAre(HasSubstr(R"(Add "task": "tensor")")));
}

TEST(ConfigTest, AnEndlessFileIsRefusedAtTheLimit) {
  EXPECT_THAT(ConfigObject::Load("/dev/zero").status().message(), HasSubstr("larger than 8 MiB"));
}

TEST(ConfigTest, ManyUnknownKeysGiveFewWarnings) {
  std::string text = R"({"dump_path": "d")";
  for (int i = 0; i < 100'000; ++i) absl::StrAppend(&text, ",\n\"key", i, "\": {}");
  const auto config = Read(text + "}");
  ASSERT_THAT(config, IsOk());
  ASSERT_EQ(config->warnings.size(), 51);
  EXPECT_EQ(config->warnings.back(), "config.json: and 99,950 more warnings");
}

absl::StatusOr<v1::Policy> PolicyOf(std::string_view text) {
  absl::StatusOr<ConfigObject> file = ConfigObject::Parse(text, "config.json");
  if (!file.ok()) return file.status();
  v1::Policy policy = ReadPolicy(*file);
  file->Object("run_ut");
  std::vector<std::string> warnings;
  if (absl::Status status = file->Finish(warnings); !status.ok()) return status;
  return policy;
}

TEST(PolicyConfigTest, NoKeyOfAnEntryIsDropped) {
  for (const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("operator": "aten::gelu")",
            R"("verdicts[0].operator" is not a known key; the keys)"},
           {R"("ops": ["aten::gelu"])", R"(did you mean "op"?)"},
           {R"("dtpye": "bfloat16")", R"(did you mean "dtype"?)"},
           {R"("accept_cuase": "narrow_accumulator")", R"(did you mean "accept_cause"?)"},
           {R"("fail_abve": 0.5)", R"(did you mean "fail_above"?)"},
           {R"("op": "")", R"("verdicts[0].op" is empty)"},
           {R"("op": null)", R"("verdicts[0].op" is empty)"},
           {R"("op": "gelu ")", "ends with a space"},
           {R"("op": "gelu", )", "remove the comma before '}'"},
           {R"("op": ["gelu", ])", "remove the comma before ']'"},
           {R"("op": [])", "must be a string"},
           {R"("dtype": null)", R"(dtype" is empty)"},
           {R"("dtype": "")", R"(dtype" is empty)"},
           {R"("dtype": "torch.")", "must name a dtype"},
           {R"("accept_cause": null)", R"(accept_cause" is empty)"},
           {R"("accept_cause": "")", R"(accept_cause" is empty)"},
           {R"("standard": null)", R"(standard" is empty)"}}) {
    EXPECT_THAT(PolicyOf(R"({"verdicts": [{"accept": "known", )" + keys + "}]}").status().message(),
                HasSubstr(message));
  }
}

TEST(PolicyConfigTest, TheNumberOfEntriesIsLimited) {
  std::string entries = "{}";
  for (int i = 1; i < 10'000; ++i) entries += ",{}";
  EXPECT_THAT(PolicyOf(R"({"verdicts": [)" + entries + "]}"), IsOk());
  EXPECT_THAT(PolicyOf(R"({"verdicts": [{},)" + entries + "]}").status().message(),
              HasSubstr("more than 10,000 entries"));
}

TEST(PolicyConfigTest, AMisspeltOrMisplacedListIsNotDropped) {
  EXPECT_THAT(PolicyOf(R"({"verdict": [{"fail_above": 0.1}]})").status().message(),
              HasSubstr(R"(did you mean "verdicts"?)"));
  EXPECT_THAT(PolicyOf(R"({"run_ut": {"verdicts": [{"fail_above": 0.1}]}})").status().message(),
              HasSubstr("it belongs at the top level"));
}

TEST(PolicyConfigTest, AnEntryWithoutAnOperatorIsForAllAndOtherUnknownKeysAreNoError) {
  const auto policy = PolicyOf(R"({"note": [], "verdicts": [{"dtype": "bfloat16", "atol": 1}]})");
  ASSERT_THAT(policy, IsOk());
  EXPECT_EQ(std::tuple(policy->rules(0).op(), policy->rules(0).dtype(), policy->rules(0).atol()),
            std::tuple("", v1::DTYPE_BFLOAT16, 1));
}

TEST(MonitorConfigTest, NoPartOfAnAlertRuleIsDropped) {
  for (const auto& [alert, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("rules": [{"rule_name": "AnomalyNan", "args": {"treshold": 5}}])", "threshold"},
           {R"("rules": [{"rule_name": "AnomalyNan", "arg": {"threshold": 5}}])", "args"},
           {R"("rule": [{"rule_name": "AnomalyNan"}])", "rules"}}) {
    EXPECT_THAT(ReadMonitorConfig(R"({"alert": {)" + alert + "}}", "m.json").status().message(),
                HasSubstr("did you mean \"" + message));
  }
}

TEST(TextTest, NothingThatATerminalObeysIsPrintable) {
  EXPECT_EQ(Printable("a\x1b[2J\n\xc2\x9b模\xff"), "a\\x1b[2J\\x0a\\x9b模\\xff");
  EXPECT_EQ(ValidUtf8("模\xed\xa0\x80\xc0"), "模????");
  EXPECT_EQ(SafeFileName("../a/b"), "_.._a_b");
}

TEST(TextTest, OperatorsMatchWithOrWithoutNamespaceAndOverload) {
  for (const char* pattern :
       {"aten::sum.dim_IntList", "aten::sum", "sum", "sum.dim_IntList", "*u*", "aten::*"}) {
    EXPECT_TRUE(OperatorMatches(pattern, "aten::sum.dim_IntList")) << pattern;
  }
  for (const char* pattern : {"su", "aten::sum.out", "npu::sum", "aten", ""}) {
    EXPECT_FALSE(OperatorMatches(pattern, "aten::sum.dim_IntList")) << pattern;
  }
}

}  // namespace
}  // namespace probe
