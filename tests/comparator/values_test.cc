// The rules by which two runs' values are named, joined and judged.
#include <deque>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "comparator/analysis/compare/values/allowance.h"
#include "comparator/analysis/compare/values/joining.h"
#include "comparator/analysis/compare/values/names.h"
#include "comparator/analysis/compare/values/padding.h"
#include "tests/comparator/run_in_memory.h"
#include "tests/support.h"

namespace probe::compare {
namespace {

TEST(ValueNames, LoseWhatWrappersPutIn) {
  const std::pair<const char*, const char*> cases[] = {
      {"module.layers.0.weight", "layers.0.weight"},
      {"_orig_mod.module.layers.0._checkpoint_wrapped_module.mlp", "layers.0.mlp"},
      {"module.module.layers.0._fsdp_wrapped_module.up", "layers.0.up"},
      {"base_model.model.model.q.base_layer.weight", "model.q.weight"},
      {"base_model.model.q.lora_A.default.weight", "q.lora_A.default.weight"},
      {"encoder.module.weight", "encoder.module.weight"},
      {"base_model.layers.0", "base_model.layers.0"},
      {"module", ""},
  };
  for (const auto& [recorded, canonical] : cases) EXPECT_EQ(CanonicalName(recorded), canonical);
  EXPECT_TRUE(IsWithin("layers.1.mlp", "layers.1"));
  EXPECT_FALSE(IsWithin("layers.10", "layers.1"));
}

// An error that is spread over 10,000 elements of float32.
Difference Spread(double error, Difference::Basis basis = Difference::Basis::kElements) {
  return {.basis = basis,
          .identical = false,
          .count = 1e4,
          .norm = 1,
          .peak = 0.04,
          .error = error,
          .peak_error = 0.04 * error,
          .roundoff = 0x1p-24};
}

TEST(ValueAllowance, SeparatesRoundingFromFaults) {
  using Stage = ValueOrigin::Stage;
  Difference one_element = Spread(0.01), nan = Spread(0), index = Spread(0), halved = Spread(0.003);
  one_element.peak_error = 0.01;
  nan.non_finite_differ = index.discrete = true;
  halved.roundoff = 0x1p-8;
  const struct {
    const char* what;
    Difference difference;
    ValueOrigin origin;
    bool rounding;
  } cases[] = {
      {"float32's noise", Spread(1e-6), {}, true},
      {"a part in a thousand", Spread(1e-3), {}, false},
      {"the same on inputs that are off", Spread(1e-3), {.input_error = 1e-4}, true},
      {"bfloat16's noise", Spread(0.02), {.roundoff = 0x1p-8}, true},
      {"a third in bfloat16", Spread(0.33), {.roundoff = 0x1p-8}, false},
      {"a gradient in which elements switch", Spread(1e-3), {.stage = Stage::kBackward}, true},
      {"the same where none can",
       Spread(1e-3),
       {.stage = Stage::kBackward, .may_jump = false},
       false},
      {"a gradient that is 2% off", Spread(0.02), {.stage = Stage::kBackward}, false},
      {"one element of a gradient that switches", one_element, {.stage = Stage::kBackward}, true},
      {"one element of an output", one_element, {}, false},
      {"a gradient whose terms cancel",
       Spread(0.5),
       {.stage = Stage::kBackward, .scale = 1e6},
       true},
      {"a NaN in it", nan, {.stage = Stage::kBackward, .scale = 1e9}, false},
      {"another index", index, {}, false},
      {"an index that rounding may have chosen", index, {.may_flip = true}, true},
      {"an initial weight", Spread(1e-5), {.stage = Stage::kHeld}, false},
      {"one that was converted", halved, {.stage = Stage::kHeld, .converted = true}, true},
      {"a trained matrix", Spread(1e-3), {.stage = Stage::kHeld, .drifted = true}, true},
      {"a matrix that is far off", Spread(0.1), {.stage = Stage::kHeld, .drifted = true}, false},
      {"a trained bias",
       Spread(0.9),
       {.stage = Stage::kHeld, .drifted = true, .matrix = false},
       true},
      {"an update that is 2% off", Spread(0.02), {.stage = Stage::kUpdate}, false},
  };
  for (const auto& [what, difference, origin, rounding] : cases) {
    EXPECT_EQ(JudgeValue(difference, origin).rounding(), rounding) << what;
  }
}

TEST(ValueAllowance, TellsAWrongFactorFromNoise) {
  constexpr double kBFloat16 = 0x1p-8;
  const struct {
    const char* what;
    Lean lean;
    double roundoff, earlier;
    bool rounding;
  } cases[] = {
      {"2% in bfloat16", {1.02, 0.01}, kBFloat16, 0.001, false},
      {"2% too small", {0.98, 0.01}, kBFloat16, 0.001, false},
      {"a constant that was rounded", {1.004, 0}, kBFloat16, 0, true},
      {"less than the noise beside it", {1.02, 0.03}, kBFloat16, 0, true},
      {"the square of a value that leant", {1.02, 0.01}, kBFloat16, 0.01, true},
      {"a part in a thousand in float32", {1.001, 0}, 0x1p-24, 0, true},
  };
  for (const auto& [what, lean, roundoff, earlier, rounding] : cases) {
    EXPECT_EQ(JudgeLean(lean, roundoff, earlier).rounding(), rounding) << what;
  }
}

// One rank's share of a value in one pass.
struct Share {
  uint64_t batch = 0;
  uint32_t pass = 0;
  Floats values;
  std::vector<int64_t> shape = {1, 2};
};

// Each way as its shape, with "+" if the pieces are added up and "/" if they are averaged.
std::string WaysOf(const std::vector<Share>& shares, const JoinOptions& options) {
  std::deque<RankValues> ranks;
  std::deque<Piece> pieces;
  std::vector<Assembly> given;
  for (const Share& share : shares) {
    ranks.emplace_back().batch = share.batch;
    const auto call = std::make_shared<v1::Call>();
    AddFloats(*call, share.values);
    call->mutable_tensors(0)->mutable_shape()->Assign(share.shape.begin(), share.shape.end());
    call->mutable_tensors(0)->mutable_strides()->resize(static_cast<int>(share.shape.size()), 1);
    given.push_back(Assembly::Of(pieces.emplace_back(call, 0, &ranks.back()), share.pass));
  }
  std::vector<Assembly> ways = WaysToJoin(given, options);
  std::ranges::stable_sort(ways, {}, &Assembly::cost);
  return absl::StrJoin(ways, " ", [](std::string* out, const Assembly& way) {
    absl::StrAppend(out, absl::StrJoin(way.shape, "x"),
                    !way.adds                   ? ""
                    : way.members[0].weight < 1 ? "/"
                                                : "+");
  });
}

TEST(ValueJoining, TriesTheLikeliestWayFirst) {
  const Floats a = {1, 2}, b = {3, 4}, c = {5, 6}, d = {7, 8};
  const struct {
    const char* what;
    std::vector<Share> shares;
    JoinOptions options;
    const char* ways;
  } cases[] = {
      {"a split batch", {{1, 0, a}, {2, 0, b}}, {}, "2x2 1x4"},
      {"one whose dimension is given", {{1, 0, a}, {2, 0, b}}, {.batch_dimension = 1}, "1x4"},
      {"a prompt and one more token",
       {{1, 0, {1, 2, 3, 4}, {1, 2, 2}}, {1, 1, b, {1, 1, 2}}},
       {},
       "1x3x2"},
      {"tensor parallelism", {{1, 0, a}, {1, 0, b}}, {}, "2x2 1x4 1x2 1x2+"},
      {"its copies", {{1, 0, a}, {1, 0, a}}, {}, "1x2 2x2 1x4"},
      {"ranks and micro-batches",
       {{1, 0, a}, {1, 1, b}, {2, 0, c}, {2, 1, d}},
       {.batch_dimension = 0},
       "4x2"},
      {"the gradients of micro-batches",
       {{1, 0, a}, {1, 1, b}},
       {.kind = ValueKind::kPassGradient},
       "1x2+"},
      {"those of ranks", {{1, 0, a}, {2, 0, b}}, {.kind = ValueKind::kPassGradient}, "1x2/ 1x2+"},
      {"pieces that do not fit", {{1, 0, a}, {2, 0, b, {2}}}, {}, ""},
  };
  for (const auto& [what, shares, options, ways] : cases)
    EXPECT_EQ(WaysOf(shares, options), ways) << what;
}

TEST(Padding, IsWhereValuesDifferAndNoLossReads) {
  const Floats reference = {1, 1, 2, 2, 3, 3}, gradient = {0, 0, 0, 0, 1, 0};
  const struct {
    const char* what;
    Floats tested, evidence;
    bool padding;
  } cases[] = {
      {"an unread row", {9, 1, 2, 2.0001, 3, 3}, gradient, true},
      {"a NaN in one", {1, 1, NAN, 2, 3, 3}, gradient, true},
      {"a row that the mask leaves out", {9, 1, 2, 2, 3, 3}, {0, 1, 1}, true},
      {"a row that is read too", {9, 1, 2, 2, 3, 3.1}, gradient, false},
      {"a gradient that is zero throughout", {9, 1, 2, 2, 3, 3}, {0, 0, 0}, false},
      {"evidence of other positions", {9, 1, 2, 2, 3, 3}, {0, 0, 0, 1}, false},
      {"no row", reference, gradient, false},
  };
  for (const auto& [what, tested, evidence, padding] : cases) {
    EXPECT_EQ(IsZeroAt(RowsThatDiffer(tested, reference, 2, 0.001), evidence), padding) << what;
  }
}

}  // namespace
}  // namespace probe::compare
