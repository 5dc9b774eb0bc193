// The rules of docs/diagnosis.md for the first NaN, on one rank's operators.
#include "comparator/analysis/diagnosis/first_nan.h"

#include "common/record/verdict.h"
#include "tests/comparator/run_in_memory.h"

namespace probe {
namespace {

constexpr double kNan = NAN, kInf = INFINITY;

// Such as "aten::log computed nan". Empty if there is no origin.
std::string OriginIn(const std::vector<v1::Call>& calls) {
  RunInMemory run(calls);
  const v1::FindFirstNanResponse found = *FindFirstNan(run, [] { return false; });
  std::string text;
  for (const v1::NanOrigin& origin : found.origins()) {
    absl::StrAppend(&text, origin.call().op().name().text(), " ", Word(origin.kind()), " ",
                    origin.value(), origin.vanished() ? ", vanished" : "");
  }
  return text;
}

TEST(FirstNan, BlamesTheCallThatMadeAValueThatLasts) {
  const Floats fine = {1, 2}, nan = {kNan, 3}, other_nan = {kNan, 7}, mask = {-kInf, 0};
  const v1::Call log = CallOn("aten::log", {fine}, {nan});
  const v1::Call mended = CallOn("aten::nan_to_num", {nan}, {{0, 3}});
  const v1::Call masked = CallOn("aten::add.Tensor", {fine, mask}, {{-kInf, 2}});
  const v1::Call empty = CallOn("aten::empty.memory_format", {}, {nan});
  const struct {
    const char* what;
    std::vector<v1::Call> calls;
    const char* origin;
  } cases[] = {
      {"finite values", {CallOn("aten::neg", {fine}, {{-1, -2}})}, ""},
      {"a NaN that is handed on",
       {log, CallOn("aten::exp", {nan}, {other_nan})},
       "aten::log computed nan"},
      {"a NaN that came of an infinity",
       {CallOn("aten::exp", {fine}, {{kInf, 5}}), CallOn("aten::sin", {{kInf, 5}}, {nan})},
       "aten::exp computed inf"},
      {"a NaN from the data", {CallOn("aten::exp", {nan}, {other_nan})}, "aten::exp input nan"},
      {"a part of a tensor that has one",
       {CallOn("aten::log", {{1, 2, 3}}, {{kNan, 3, 4}}), CallOn("aten::exp", {nan}, {other_nan})},
       "aten::log computed nan"},
      {"a NaN that was given as a number",
       {CallOn("aten::full", {}, {nan}, "arguments { value { real: nan } }"),
        CallOn("aten::exp", {nan}, {other_nan})},
       "aten::full computed nan"},
      {"a mask", {masked, CallOn("aten::_softmax", {{-kInf, 2}}, {{0, 1}})}, ""},
      {"a row that is all masked",
       {masked, CallOn("aten::_softmax", {{-kInf, 2}}, {nan})},
       "aten::_softmax computed nan"},
      {"unwritten memory", {empty}, ""},
      {"unwritten memory that is only moved", {empty, CallOn("aten::clone", {nan}, {nan})}, ""},
      {"unwritten memory that is computed with",
       {empty, CallOn("aten::exp", {nan}, {other_nan})},
       "aten::exp uninitialised nan"},
      {"a NaN that is made finite again", {log, mended}, "aten::log computed nan, vanished"},
      {"one that lasts, after one that does not",
       {log, mended, CallOn("aten::sqrt", {fine}, {other_nan}, "step: 1")},
       "aten::sqrt computed nan"},
      {"two that last, in two steps",
       {log, CallOn("aten::sqrt", {fine}, {other_nan}, "step: 1")},
       "aten::log computed nan"},
      {"a gradient that a scaler catches",
       {CallOn("aten::mm", {fine, fine}, {{kInf, 5}}, "phase: PHASE_BACKWARD"),
        CallOn("aten::_amp_foreach_non_finite_check_and_unscale_", {{kInf, 5}}, {},
               "phase: PHASE_OPTIMIZER")},
       "aten::mm computed inf, vanished"},
  };
  for (const auto& [what, calls, origin] : cases) EXPECT_EQ(OriginIn(calls), origin) << what;
}

TEST(FirstNan, ARunWithNoStatisticsIsAGap) {
  RunInMemory run({NamedCall("aten::log")});
  const v1::FindFirstNanResponse found = *FindFirstNan(run, [] { return false; });
  ASSERT_EQ(found.completeness().gaps_size(), 1);
  EXPECT_EQ(found.completeness().gaps(0).kind(), v1::Completeness::KIND_NOTHING_CHECKED);
}

}  // namespace
}  // namespace probe
