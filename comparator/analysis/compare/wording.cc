#include "comparator/analysis/compare/wording.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/record.h"

namespace probe::compare {
namespace {

using Basis = Difference::Basis;

std::string Subject(const Leaf& leaf) {
  // A finding in a parameter's gradient says itself that it is the gradient.
  const bool named = leaf.tensor >= 0 && leaf.AsTensor().has_name() &&
                     leaf.call->kind() != v1::Call::KIND_PARAMETER_GRADIENTS;
  return named ? UserName(leaf.AsTensor()) : leaf.path.empty() ? "the value" : leaf.path;
}

std::string Shown(const std::optional<Leaf>& leaf) {
  if (!leaf) return "not given";
  if (leaf->tensor >= 0) return absl::StrCat("a tensor of shape ", ShapeText(leaf->AsTensor()));
  return ValidUtf8(leaf->Text().substr(0, 200));
}

}  // namespace

std::string Against(const LeafPair& row) {
  if (!row.reference)
    return absl::StrCat(Subject(row.either()), " is ", Shown(row.tested),
                        ", and the reference does not give it");
  return absl::StrCat(Subject(row.either()), " is ", Shown(row.tested), ", against ",
                      Shown(row.reference), " in the reference");
}

std::string HowItDiffers(const Difference& difference, const Judgement& judged) {
  if (difference.non_finite_differ) return "differs in its NaNs or infinities";
  if (difference.basis == Basis::kChecksums && difference.error == 0) {
    return "has the same statistics but another checksum";
  }
  if (difference.discrete) return "has other values";
  return absl::StrCat("differs by ", difference.basis == Basis::kElements ? "" : "at least ",
                      Brief(judged.error), " (relative)",
                      judged.allowed > 0 ? ", where rounding allows " + Brief(judged.allowed) : "");
}

std::string Differs(const LeafPair& row, const Judgement& judged) {
  if (!row.tensors()) return Against(row);
  return absl::StrCat(Subject(row.either()), " ", HowItDiffers(row.difference, judged));
}

}  // namespace probe::compare
