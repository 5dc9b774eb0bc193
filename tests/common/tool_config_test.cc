#include "absl/strings/str_cat.h"
#include "common/config/client_config.h"
#include "tests/support.h"

namespace probe {
namespace {

absl::StatusOr<ClientConfig> Read(std::string_view task, std::string_view section,
                                  std::string_view top = R"("dump_path": "d")") {
  const std::string text =
      absl::StrCat("{", top, R"(, "task": ")", task, "\", \"", task, "\": {", section, "}}");
  return ReadClientConfig(*ConfigObject::Parse(text, "config.json"),
                          *ConfigObject::Parse("{}", "arguments"));
}

TEST(ToolConfigTest, MsprobesTemplatesAreReadWithNoWarning) {
  const auto benchmark = Read("free_benchmark", R"(
    "scope": [], "list": [], "fuzz_device": "npu", "pert_mode": "improve_precision",
    "handler_type": "check", "fuzz_level": "L1", "fuzz_stage": "forward", "if_preheat": false,
    "preheat_step": 15, "max_sample": 20)");
  ASSERT_THAT(benchmark, IsOk());
  EXPECT_THAT(benchmark->warnings, testing::IsEmpty());
  EXPECT_THAT(benchmark->tool_section, HasSubstr(R"("max_sample":20)"));
  const auto gradients = Read("grad_probe", R"("param_list": [], "bounds": [-1.0, 0, 1])");
  ASSERT_THAT(gradients, IsOk());
  EXPECT_THAT(gradients->tool_section, HasSubstr(R"("bounds":[-1.0,0,1],"grad_level":"L1")"));
}

TEST(ToolConfigTest, OperatorsToFixNeedNoOtherKeyAndSendNothing) {
  const auto config =
      Read("free_benchmark", R"("fix_from": "run", "host": "bench")", R"("step": [])");
  ASSERT_THAT(config, IsOk());
  EXPECT_THAT(config->tool_section, HasSubstr(R"("handler_type":"fix","host":"bench")"));
  EXPECT_TRUE(config->writes_nothing && config->host.empty());
}

TEST(ToolConfigTest, ErrorsNameTheKey) {
  for (const auto& [section, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("pert_mode": "noise")", "free_benchmark.pert_mode\" must be one of"},
           {R"("scope": ["Torch.add.0.forward"], "list": ["add"])", "scope\" cannot be used"},
           {R"("scope": ["add"])", "no full name of an API"},
           {R"("fuzz_device": "cpu")", "fuzz_device\" must be cpu if"},
           {R"("fuzz_device": "npu", "pert_mode": "to_cpu")", "fuzz_device\" must be cpu if"},
           {R"("fuzz_level": "L0")", "fuzz_level\" must be one of L1"},
           {R"("preheat_step": 0)", "preheat_step\" must be an integer"},
           {R"("max_sample": true)", "max_sample\" must be an integer"},
           {R"("handler_type": "fix", "pert_mode": "add_noise")", "pert_mode\" must be improve"},
           {R"("handler_type": "fix", "if_preheat": true)", "if_preheat\" must be false"},
           {R"("handler_type": "fix", "fuzz_stage": "backward")", "fuzz_stage\" must be forward"},
           {R"("fix_ops": ["mm"])", "which is no operator's name"},
           {R"("fix_ops": ["aten::mm"], "handler_type": "check")", "fix_ops\" needs"},
           {R"("fix_from": "run", "list": ["mm"])", "fix_from\" cannot be used"}}) {
    EXPECT_THAT(Read("free_benchmark", section),
                StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(message)));
  }
  EXPECT_THAT(Read("free_benchmark", "", R"("dump_path": "d", "level": "mix")").status().message(),
              HasSubstr("\"level\" must be L1"));
  EXPECT_THAT(Read("free_benchmark", "", R"("step": [])").status().message(),
              HasSubstr("\"dump_path\" is needed"));
  for (const char* bounds : {"[1, 1]", "[0, true]", "[1e19]", "3"}) {
    EXPECT_THAT(Read("grad_probe", absl::StrCat("\"bounds\": ", bounds)).status().message(),
                HasSubstr("grad_probe.bounds\" must be a list of strictly rising numbers"));
  }
}

}  // namespace
}  // namespace probe
