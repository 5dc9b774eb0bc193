// Which packages and environment variables a comparison lists.
#include "comparator/analysis/compare/settings.h"

#include "absl/strings/str_cat.h"
#include "tests/support.h"

namespace probe::compare {
namespace {

std::string Entry(std::string_view field, std::string_view key, std::string_view value) {
  return absl::StrCat(field, " { key: '", key, "' value: '", value, "' } ");
}

TEST(Settings, ListPackagesAndVariablesThatDiffer) {
  const std::string torch = Entry("packages", "torch", "2.9");
  const std::string one_thread = torch + Entry("variables", "OMP_NUM_THREADS", "1");
  const struct {
    const char* what;
    std::string tested, reference;
    const char* listed;
  } cases[] = {
      {"the same", one_thread, one_thread, ""},
      {"other versions, by name",
       torch + Entry("packages", "triton", "3.5") + Entry("packages", "numpy", "2"),
       torch + Entry("packages", "triton", "3.4") + Entry("packages", "numpy", "1"),
       "numpy: 2, 1; triton: 3.5, 3.4; "},
      {"a package that one lacks", torch, torch + Entry("packages", "apex", "0.1"),
       "apex: not installed, 0.1; "},
      {"set against unset", one_thread, torch, "OMP_NUM_THREADS: 1, unset; "},
      {"empty against unset", torch + Entry("variables", "NCCL_ALGO", ""), torch,
       "NCCL_ALGO: empty, unset; "},
      {"a run of an earlier release", one_thread + Entry("packages", "numpy", "2"), "", ""},
      {"torch, which has a setting of its own", torch, Entry("packages", "torch", "2.8"), ""},
  };
  for (const auto& [what, tested, reference, listed] : cases) {
    v1::CompareSummary summary;
    CompareEnvironments(FromText<v1::Environment>("torch_version: '2' " + tested),
                        FromText<v1::Environment>("torch_version: '2' " + reference), summary);
    std::string text;
    for (const v1::CompareSummary::Setting& setting : summary.settings()) {
      absl::StrAppend(&text, setting.name(), ": ", setting.tested(), ", ", setting.reference(),
                      "; ");
    }
    EXPECT_EQ(text, listed) << what;
  }
}

}  // namespace
}  // namespace probe::compare
