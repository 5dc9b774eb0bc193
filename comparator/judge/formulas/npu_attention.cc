// Ascend's npu_fusion_attention and its gradient.

#include <ATen/ATen.h>

#include "comparator/judge/formulas/attention_math.h"
#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

constexpr int64_t kUnbounded = INT32_MAX;
// In the sparse modes a mask of this size only stands for the mode's own.
constexpr int64_t kCompressedMask = 2048;
constexpr double kMasked = -40000;
// The kernel gives each row's maximum and sum this many times over.
constexpr int64_t kStatisticCopies = 8;

class HeadLayout {
 public:
  HeadLayout(std::string name, const at::Tensor& query, int64_t heads)
      : name_(std::move(name)),
        width_(name_.size() == 3 ? query.size(-1) / heads : query.size(-1)) {
    TORCH_CHECK(name_ == "BSH" || name_ == "SBH" || name_ == "BSND" || name_ == "BNSD",
                "the layout ", name_, " has no reference");
  }

  at::Tensor ToHeads(const at::Tensor& x) const {
    if (name_ == "BNSD") return x;
    if (name_ == "BSND") return x.transpose(1, 2);
    const at::Tensor split = x.unflatten(-1, {-1, width_});
    return name_ == "BSH" ? split.transpose(1, 2) : split.permute({1, 2, 0, 3});
  }

  at::Tensor FromHeads(const at::Tensor& x) const {
    if (name_ == "BNSD") return x;
    if (name_ == "BSND") return x.transpose(1, 2);
    return (name_ == "BSH" ? x.transpose(1, 2) : x.permute({2, 0, 1, 3})).flatten(2);
  }

 private:
  const std::string name_;
  const int64_t width_;
};

at::Tensor MaskOf(const Arguments& a, int64_t queries, int64_t keys) {
  const int64_t mode = a["sparse_mode"].integer(0);
  const at::Tensor given = a["atten_mask"].tensor();
  const bool compressed = given.defined() && mode >= 2 && mode <= 4 &&
                          given.sizes() == c10::IntArrayRef{kCompressedMask, kCompressedMask};
  if (given.defined() && !compressed) return given != 0;
  TORCH_CHECK(mode >= 0 && mode <= 4, "sparse_mode ", mode, " has no reference");
  if (mode == 0 || mode == 4) {
    return OutsideBand(queries, keys, a["pre_tockens"].integer(kUnbounded),
                       a["next_tockens"].integer(kUnbounded));
  }
  return OutsideBand(queries, keys, kUnbounded,
                     mode == 1   ? kUnbounded
                     : mode == 2 ? 0
                                 : keys - queries);
}

// `heads_at` is the position of head_num, which input_layout follows.
std::pair<HeadLayout, AttentionInputs> Prepare(const Arguments& a, size_t heads_at) {
  const auto named_or = [&](const char* name, size_t position) {
    return a[name].present() ? a[name] : a.At(position);
  };
  const HeadLayout layout(named_or("input_layout", heads_at + 1).text(), a.At(0).tensor(),
                          named_or("head_num", heads_at).integer());
  AttentionInputs inputs{layout.ToHeads(a.At(0).tensor()), layout.ToHeads(a.At(1).tensor()),
                         layout.ToHeads(a.At(2).tensor())};
  inputs.scale = a.Any({"scale", "scale_value"}).real(1 / std::sqrt(inputs.query.size(-1)));
  inputs.bias = MaskOf(a, inputs.query.size(2), inputs.key.size(2)).to(at::kDouble) * kMasked;
  if (a["pse"].present()) inputs.bias = inputs.bias + a["pse"].tensor() * inputs.scale;
  return {layout, inputs};
}

}  // namespace

void AddNpuAttentionFormulas(FormulaTable& npu) {
  npu["npu_fusion_attention"] = [](const Arguments& a) -> Results {
    const auto [layout, inputs] = Prepare(a, 3);
    const AttentionOutputs result = Attend(inputs);
    const auto copies = [](const at::Tensor& x) {
      return x.unsqueeze(-1).repeat({1, 1, 1, kStatisticCopies});
    };
    return {layout.FromHeads(result.output), copies(result.max), copies(result.sum)};
  };
  npu["npu_fusion_attention_grad"] = [](const Arguments& a) -> Results {
    const auto [layout, inputs] = Prepare(a, 4);
    AttentionOutputs saved;
    if (a["softmax_max"].present() && a["softmax_sum"].present() && a["attention_in"].present()) {
      saved = {layout.ToHeads(a["attention_in"].tensor()), a["softmax_max"].tensor().select(-1, 0),
               a["softmax_sum"].tensor().select(-1, 0)};
    } else {
      saved = Attend(inputs);
    }
    const AttentionGradients result = AttendBackward(inputs, layout.ToHeads(a.At(3).tensor()),
                                                     saved.output, saved.max + saved.sum.log());
    return {layout.FromHeads(result.query), layout.FromHeads(result.key),
            layout.FromHeads(result.value)};
  };
}

}  // namespace probe
