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
  };
  for (const auto& [what, calls, origin] : cases) EXPECT_EQ(OriginIn(calls), origin) << what;
}

// The calls of one step each, in order.
std::vector<v1::Call> InSteps(const std::vector<std::vector<v1::Call>>& steps) {
  std::vector<v1::Call> calls;
  for (uint64_t step = 0; step < steps.size(); ++step) {
    for (const v1::Call& call : steps[step]) calls.emplace_back(call).set_step(step);
  }
  return calls;
}

// Writes its first input. Unless `name` is empty, that is a buffer of the model.
v1::Call InPlace(const std::string& op, const std::vector<Floats>& inputs, const Floats& after,
                 const std::string& name = "") {
  v1::Call call = CallOn(op, inputs, {after});
  call.add_writes()->set_after(call.results(0).tensor());
  for (v1::Tensor* tensor : {call.mutable_tensors(0), &*call.mutable_tensors()->rbegin()}) {
    if (!name.empty()) tensor->mutable_name()->set_text(name);
  }
  return call;
}

TEST(FirstNan, PassesOverOnlyAnOverflowThatALossScalerDiscards) {
  const std::string backward = "phase: PHASE_BACKWARD";
  const Floats gradient = {kInf, 5}, state = {3, 4}, spoilt = {kInf, 9};
  const auto scale = [&](double by) {
    return CallOn("aten::mul.Tensor", {{1}, {by}}, {{by}}, backward);
  };
  const v1::Call overflow = CallOn("aten::mm", {{1e30, 1}, {1e30, 2}}, {gradient}, backward);
  const v1::Call test =
      CallOn("aten::_local_scalar_dense", {gradient}, {}, "results { real: inf }");
  const v1::Call caught =
      CallOn("aten::_amp_foreach_non_finite_check_and_unscale_", {gradient}, {});
  const v1::Call update = InPlace("aten::lerp_.Scalar", {state, gradient}, spoilt);
  const v1::Call read = CallOn("aten::neg", {spoilt}, {{-kInf, -9}});
  const struct {
    const char* what;
    std::vector<std::vector<v1::Call>> steps;
    const char* origin;
  } cases[] = {
      {"torch's scaler", {{overflow, caught}}, ""},
      {"a test of the job's own", {{scale(1024), overflow, test}}, ""},
      {"a second backward pass that is scaled",
       {{scale(1), CallOn("aten::neg", {state}, {{-3, -4}}), scale(1024), overflow, test}},
       ""},
      {"a scale that falls", {{scale(1024), overflow}, {scale(512)}}, ""},
      {"gradients that add up over two steps",
       {{scale(1024), overflow},
        {scale(1024), CallOn("aten::add.Tensor", {gradient, state}, {gradient}, backward), caught}},
       ""},
      {"no test", {{scale(1024), overflow}, {scale(1024)}}, "aten::mm computed inf"},
      {"a loss that is not scaled", {{scale(1), overflow, test}}, "aten::mm computed inf"},
      {"a scale that can fall no further",
       {{scale(1), overflow, caught}},
       "aten::mm computed inf, vanished"},
      {"a division by zero",
       {{scale(1024), CallOn("aten::div.Tensor", {{1e38, 5}, {0, 1}}, {gradient}, backward),
         caught}},
       "aten::div.Tensor computed inf, vanished"},
      {"inputs too small to overflow",
       {{scale(1024), CallOn("aten::mm", {state, state}, {gradient}, backward), test}},
       "aten::mm computed inf"},
      {"an overflow in the forward pass",
       {{CallOn("aten::exp", {{99, 1}}, {spoilt}), scale(1024), overflow, caught}},
       "aten::exp computed inf"},
      {"a buffer that keeps it",
       {{overflow, InPlace("aten::copy_", {state, gradient}, gradient, "peak"), caught},
        {scale(2)}},
       "aten::copy_ computed inf"},
      {"a buffer that is put back",
       {{overflow, InPlace("aten::add_.Tensor", {state, gradient}, spoilt, "peak"), caught,
         InPlace("aten::copy_", {spoilt, state}, state, "peak")}},
       ""},
      {"a tensor that a later step reads",
       {{overflow, CallOn("aten::add.Tensor", {state, gradient}, {spoilt}), caught}, {read}},
       "aten::add.Tensor computed inf"},
      {"an update in the last step",
       {{overflow, update, caught}},
       "aten::lerp_.Scalar computed inf"},
      {"an update that no later step reads", {{overflow, update, caught}, {scale(2)}}, ""},
      {"an update of a temporary",
       {{CallOn("aten::neg", {{-3, -4}}, {state}), overflow, update, caught}},
       ""},
  };
  for (const auto& [what, steps, origin] : cases)
    EXPECT_EQ(OriginIn(InSteps(steps)), origin) << what;
}

TEST(FirstNan, ARunWithNoStatisticsIsAGap) {
  RunInMemory run({NamedCall("aten::log")});
  const v1::FindFirstNanResponse found = *FindFirstNan(run, [] { return false; });
  ASSERT_EQ(found.completeness().gaps_size(), 1);
  EXPECT_EQ(found.completeness().gaps(0).kind(), v1::Completeness::KIND_NOTHING_CHECKED);
}

}  // namespace
}  // namespace probe
