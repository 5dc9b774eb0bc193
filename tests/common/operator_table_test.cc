#include <gmock/gmock.h>

#include "common/operators/operator_facts.h"
#include "common/operators/value_roles.h"

namespace probe {
namespace {

TEST(OperatorTable, EverySpellingHasOneStem) {
  for (const char* name : {"aten::copy_", "aten::_foreach_copy_", "aten::copy.out", "Tensor.copy_",
                           "Tensor.__copy__", "my::copy"}) {
    EXPECT_EQ(StemOf(name), "copy") << name;
  }
  for (const char* name : {"", "::", "aten::", "Tensor.", "___"})
    EXPECT_EQ(StemOf(name), "") << name;
}

TEST(OperatorTable, GivesFactsByStemPatternAndFamily) {
  using enum Fact;
  const struct {
    const char* name;
    Fact fact;
    bool holds;
  } cases[] = {
      {"aten::_to_copy", kExact, true},
      {"aten::add.Tensor", kExact, false},
      {"aten::cudnn_convolution", kConvolution, true},
      {"aten::_slow_conv2d_backward", kConvolution, true},
      {"aten::_convert_weight_to_int4pack", kConvolution, false},
      {"aten::_thnn_fused_gru_cell", kRecurrent, true},
      {"my::congruent", kRecurrent, false},
      {"npu::npu_fusion_attention_grad", kAttention, true},
      {"aten::_linalg_svd", kUsesMatrixProducts, true},
      {"aten::linalg_vector_norm", kUsesMatrixProducts, false},
      // Only the facts of a family reach a gradient, or a module's class.
      {"aten::embedding_dense_backward", kExact, false},
      {"aten::native_layer_norm_backward", kNormalises, true},
      {"blocks.0.norm.LayerNorm", kNormalises, true},
      {"pool.AdaptiveAvgPool2d", kReduction, true},
      {"act.LeakyReLU", kBends, true},
      {"Functional.dropout2d", kDrawsRandomNumbers, true},
      {"", kBounded, false},
  };
  for (const auto& [name, fact, holds] : cases) EXPECT_EQ(HasFact(name, fact), holds) << name;
}

TEST(OperatorTable, GivesTheRoleOfValues) {
  using enum ValueRole;
  const std::pair<const char*, ValueRole> cases[] = {
      {"aten::empty_like", kAllocates},    {"aten::_empty_affine_quantized", kAllocates},
      {"aten::resize_", kAllocates},       {"Tensor.new_zeros", kImitates},
      {"aten::fill_.Scalar", kOverwrites}, {"aten::fill.Scalar", kMoves},
      {"Tensor.normal_", kOverwrites},     {"Torch.normal", kComputes},
      {"Tensor.__getitem__", kMoves},      {"aten::mm", kComputes}};
  for (const auto& [name, role] : cases) EXPECT_EQ(ValueRoleOf(name), role) << name;
}

TEST(OperatorTable, HasRowsForEveryFact) {
  for (int fact = 0; fact <= static_cast<int>(Fact::kDrawsRandomNumbers); ++fact) {
    EXPECT_GT(std::ranges::count(OperatorTable(), static_cast<Fact>(fact), &OperatorRow::fact), 0)
        << fact;
  }
}

}  // namespace
}  // namespace probe
