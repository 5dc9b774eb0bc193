// The values on which two sound runs, or two sound kernels, need not agree.

#include "comparator/analysis/compare/exemptions.h"

#include "comparator/rules/scratch_results.h"
#include "comparator/rules/standards.h"
#include "tests/comparator/named_call.h"

namespace probe::compare {
namespace {

TEST(Exemptions, GoByTheCallAndThePosition) {
  const char* const three_results = "results {} results {} results {}";
  const struct {
    bool (*rule)(const Leaf&);
    const char* name;
    int position;
    bool expected;
    const char* more = "";
  } cases[] = {
      {IsUnread, "aten::copy_", 0, true},
      {IsUnread, "aten::copy_", 1, false},
      {IsUnread, "Torch.zeros_like", 0, true},
      {IsUnread, "Tensor.type_as", 1, true},
      {IsUnread, "Tensor.type_as", 0, false},
      // A module's name is the job's own, and says nothing.
      {IsUnread, "block.copy_", 0, false, "kind: KIND_MODULE"},
      {MayBeUnfilledBuffer, "Tensor.__setitem__", 0, true},
      {MayBeUnfilledBuffer, "Tensor.__setitem__", 2, false},
      {MayBeUnfilledBuffer, "Torch.tensor_split", 0, true},
      {MayBeUnfilledBuffer, "Torch.add", 0, false},
      {MayBeReceiveBuffer, "Distributed.all_gather", 0, true},
      {MayBeReceiveBuffer, "Distributed.all_reduce", 0, false},
      {MayBeReceiveBuffer, "c10d::allreduce_", 0, false},
      {MayBeReceiveBuffer, "Torch.gather", 0, false},
      {IsUnspecified, "Torch.empty_like", 0, true},
      {IsUnspecified, "aten::_ctc_loss", 0, false, three_results},
      {IsUnspecified, "aten::_ctc_loss", 1, true, three_results},
      {IsUnspecified, "aten::_scaled_dot_product_flash_attention", 1, false, three_results},
      {IsUnspecified, "aten::_scaled_dot_product_flash_attention", 2, true, three_results},
      {IsWeightArgument, "Functional.conv2d", 1, true},
      {IsWeightArgument, "Functional.layer_norm", 2, true},
      {IsWeightArgument, "Functional.linear", 0, false},
      {IsWeightArgument, "Torch.matmul", 1, false},
  };
  for (const auto& [rule, name, position, expected, more] : cases) {
    v1::Call call = NamedCall(name, more);
    call.add_tensors()->set_dtype(v1::DTYPE_FLOAT32);
    const Leaf leaf{.position = position, .call = std::make_shared<v1::Call>(call), .tensor = 0};
    EXPECT_EQ(rule(leaf), expected) << name << " at " << position;
  }
}

TEST(Exemptions, OnlyTorchsOwnOperatorsHaveScratchResults) {
  const char* const masked =
      "arguments { name { text: 'output_mask' } value { list { items { boolean: false } items { "
      "boolean: true } } } }";
  const struct {
    const char* name;
    std::vector<bool> scratch;
    const char* more = "";
  } cases[] = {
      {"aten::_embedding_bag", {false, true, true, true}},
      {"aten::_linalg_slogdet", {false, false, true, true}},
      {"aten::mkldnn_rnn_layer", {false, false, false, true}},
      {"aten::_linalg_svd", {true, false, true}},
      {"aten::_linalg_eigh", {false, true}},
      {"aten::native_layer_norm", {false, false, false}},
      {"aten::convolution_backward", {true, false}, masked},
      {"my::ctc_loss", {false, false}},
  };
  for (const auto& [name, scratch, more] : cases) {
    for (int result = 0; result < std::ssize(scratch); ++result) {
      EXPECT_EQ(IsScratchResult(NamedCall(name, more), result), scratch[result])
          << name << " " << result;
    }
  }
}

TEST(Standards, AreThoseThatMsprobeGivesEachApi) {
  const struct {
    const char* name;
    v1::Standard expected;
    const char* more = "";
  } cases[] = {
      {"aten::add_.Tensor", v1::STANDARD_ABSOLUTE_THRESHOLD},
      {"aten::_foreach_add_.List", v1::STANDARD_BENCHMARK},
      {"aten::pow.Tensor_Scalar", v1::STANDARD_ABSOLUTE_THRESHOLD,
       "api { name { text: 'Tensor.square_' } }"},
      {"aten::pow.Tensor_Scalar", v1::STANDARD_BENCHMARK, "api { name { text: 'Torch.pow' } }"},
      {"aten::convolution", v1::STANDARD_THOUSANDTH, "api { name { text: 'Functional.conv2d' } }"},
      {"aten::convolution", v1::STANDARD_BENCHMARK, "api { name { text: 'Functional.conv3d' } }"},
      {"aten::_to_copy", v1::STANDARD_BINARY},
      {"aten::addmm", v1::STANDARD_ULP},
      {"My.add", v1::STANDARD_BENCHMARK, "kind: KIND_API"},
  };
  for (const auto& [name, expected, more] : cases)
    EXPECT_EQ(StandardFor(NamedCall(name, more)), expected) << name;
}

}  // namespace
}  // namespace probe::compare
