// The comparison's model of rounding: when two runs' results are as close as sound kernels give.

#include "comparator/analysis/compare/rounding.h"

#include <cmath>

#include "tests/comparator/named_call.h"

namespace probe::compare {
namespace {

using enum Conditioning;

TEST(Rounding, AnOperatorItsApiAndItsModuleAreConditionedAlike) {
  const std::pair<Conditioning, std::vector<const char*>> cases[] = {
      {kBounded,
       {"aten::add.Tensor", "Tensor.__iadd__", "aten::gelu_backward", "mlp.act.GELU",
        "aten::relu_"}},
      {kReduction,
       {"aten::sum.dim_IntList", "aten::linalg_vector_norm", "pool.AvgPool2d",
        "aten::embedding_dense_backward", "Torch.cat"}},
      {kProduct,
       {"aten::mm", "Functional.linear", "head.Linear", "up.ConvTranspose2d",
        "aten::convolution_backward"}},
      {kNorm,
       {"aten::native_layer_norm_backward", "Functional.batch_norm", "bn.BatchNorm2d",
        "aten::_fused_rms_norm"}},
      {kSingular,
       {"aten::div.Tensor", "Tensor.__truediv__", "aten::log10", "aten::_linalg_svd",
        "aten::_fused_adam_"}},
      {kContinuous, {"aten::exp", "Functional.softmax", "blocks.0.Block", "my::kernel"}}};
  for (const auto& [expected, names] : cases) {
    for (const char* name : names) EXPECT_EQ(ConditioningOf(NamedCall(name)), expected) << name;
  }
}

TEST(Rounding, AGradientMayJumpWhereItsFunctionBends) {
  for (const char* name : {"Functional.relu", "pool.MaxPool2d", "aten::leaky_relu_backward"}) {
    EXPECT_EQ(ConditioningOf(NamedCall(name, "phase: PHASE_BACKWARD")), kContinuous) << name;
  }
}

TEST(Rounding, KnowsWhichCallsDrawRandomNumbers) {
  for (const char* name :
       {"aten::native_dropout", "drop.Dropout2d", "Torch.randn_like", "Tensor.normal_"}) {
    EXPECT_TRUE(DrawsRandomNumbers(NamedCall(name))) << name;
  }
  for (const char* name : {"Functional.normalize", "aten::exp", "Torch.arange"}) {
    EXPECT_FALSE(DrawsRandomNumbers(NamedCall(name))) << name;
  }
}

TEST(Rounding, AllowsWhatTheArithmeticAndTheInputsExplain) {
  constexpr double kSingle = 0x1p-24, kBrain = 0x1p-8;
  const struct {
    const char* what;
    Computation computation;
    double explained;
    double unexplained;
  } cases[] = {
      {"float32", {.conditioning = kBounded, .roundoff = kSingle}, 1e-7, 1e-5},
      {"bfloat16", {.conditioning = kBounded, .roundoff = kBrain}, 3e-3, 5e-2},
      {"a long sum", {.conditioning = kReduction, .terms = 1e6, .roundoff = kSingle}, 2e-5, 1e-3},
      {"an input's error",
       {.conditioning = kBounded, .roundoff = kSingle, .input_error = 1e-4},
       3e-4,
       1e-2},
      {"the same, in an unknown call", {.roundoff = kSingle, .input_error = 1e-4}, 1e-2, 0.2},
      {"a division of equal inputs", {.conditioning = kSingular, .roundoff = kSingle}, 1e-7, 1e-4},
  };
  for (const auto& [what, computation, explained, unexplained] : cases) {
    const auto is_rounding = [&](double error) {
      const Difference result{.basis = Difference::Basis::kElements,
                              .identical = false,
                              .count = 1e4,
                              .norm = 100,
                              .peak = 4,
                              .error = 100 * error,
                              .peak_error = error,
                              .roundoff = computation.roundoff};
      return Judge(result, computation).rounding();
    };
    EXPECT_TRUE(is_rounding(explained)) << what;
    EXPECT_FALSE(is_rounding(unexplained)) << what;
  }
}

TEST(Rounding, ADivisionOfDifferentInputsExplainsAnyErrorButANan) {
  const Computation division{.conditioning = kSingular, .roundoff = 0x1p-24, .input_error = 1e-7};
  Difference result{.identical = false, .count = 1e4, .norm = 100, .peak = 4, .error = 1e3};
  EXPECT_TRUE(Judge(result, division).rounding());
  result.non_finite_differ = true;
  result.error = INFINITY;
  EXPECT_FALSE(Judge(result, division).rounding());
}

}  // namespace
}  // namespace probe::compare
