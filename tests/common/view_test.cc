// The one printer of `--json`, `--csv` and the page's answers.
#include <cmath>

#include "common/view/print.h"
#include "gmock/gmock.h"
#include "probe/view/commands.pb.h"
#include "probe/view/page_graph.pb.h"
#include "tests/support.h"

namespace probe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename View>
std::string Printed(const std::string& text) {
  return ToJson(FromText<View>(text));
}

TEST(ViewTest, EveryFieldIsPrintedInOrderAndAnUnsetOptionalOneIsNull) {
  EXPECT_EQ(Printed<view::Gap>("kind: KIND_LOST_CALLS missing: 'm' detail: ''"),
            R"({"kind":"lost_calls","missing":"m","remedy":"","detail":null,"accepted":false})");
  EXPECT_EQ(Printed<view::TensorValues>("summary { shape: [2, 3] figures { min: 0 } } values: 1"),
            R"({"name":"","dtype":"","shape":[2,3],"max":null,"min":0.0,"mean":null,"norm":null,)"
            R"("values":[1.0]})");
}

TEST(ViewTest, EachKindOfValueHasItsDocumentedForm) {
  const std::pair<std::string, std::string> cases[] = {
      {Printed<view::TensorValues>("values: [nan, inf, -inf, 0.1]"), R"(["nan","inf","-inf",0.1])"},
      {Printed<view::Reading>("norm: nan mean: -inf"), R"("norm":"NaN","mean":"-Infinity")"},
      {Printed<view::Result>("score: inf"), R"("score":1e+308)"},
      {Printed<view::Result>("cause: CAUSE_UNSPECIFIED"), R"("cause":null)"},
      {Printed<view::Result>(""), R"("verdict":"")"},
      {Printed<view::Result>(""), R"("coverage":null)"},
      {Printed<view::Run>("size_bytes: 18446744073709551615"), R"(:18446744073709551615,)"},
      {Printed<view::Graph>("marks {key: 'z' value: 1} marks {key: 'a'}"), R"({"a":0,"z":1})"},
      {Printed<view::ShownCall>("call { kind: KIND_MODULE }"), R"("kind":"KIND_MODULE")"},
  };
  for (const auto& [printed, part] : cases) EXPECT_THAT(printed, HasSubstr(part));
}

TEST(ViewTest, AUsersTextStaysTextAndTheLineIsAscii) {
  view::Suspect suspect;
  suspect.set_op("\"\\\n\x1b[0m\u00e9\u009b\xff");
  EXPECT_THAT(ToJson(suspect), HasSubstr(R"("op":"\"\\\n\u001b[0m\u00e9\u009b\ufffd")"));
  v1::Environment foreign;
  foreign.set_host("\u009b");
  EXPECT_THAT(ToJson(foreign), HasSubstr(R"("host":"\u009b")"));
}

TEST(ViewTest, ACsvRowHasTheSameFieldsAndNoFormula) {
  const auto alert = FromText<view::Alert>("about { name: '=1+1' } value: -inf");
  EXPECT_THAT(CsvHeader(alert), ElementsAre("step", "rank", "attempt", "stream", "name", "kind",
                                            "pipeline_stage", "virtual_stage", "micro_step", "rule",
                                            "statistic", "value", "expected", "message"));
  EXPECT_THAT(CsvCells(alert), ElementsAre("0", "0", "0", "", "'=1+1", "", "0", "0", "", "", "",
                                           "-Infinity", "", ""));
}

}  // namespace
}  // namespace probe
