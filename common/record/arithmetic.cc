#include "common/record/arithmetic.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "common/operators/operator_facts.h"
#include "common/record/across_ranks.h"
#include "common/record/record.h"

namespace probe {
namespace {

double Elements(const v1::Tensor& tensor) {
  double count = 1;
  for (const int64_t size : tensor.shape()) count *= static_cast<double>(size);
  return count;
}

// From the end. 1 if there is no such dimension.
double Size(const v1::Tensor& tensor, int from_end) {
  const int dim = tensor.shape_size() - from_end;
  return dim < 0 ? 1 : static_cast<double>(tensor.shape(dim));
}

double OfRegion(const v1::Call& call) {
  if (FindPart(call, v1::Part::KIND_INDUCTOR_GRAPH) == nullptr) return 0;
  double sum = 0;
  const auto add = [&](uint32_t position) {
    sum += Elements(call.tensors(static_cast<int>(position)));
  };
  for (const v1::Value& result : call.results()) ForEachTensor(result, add);
  for (const v1::Write& write : call.writes()) add(write.after());
  return sum;
}

}  // namespace

double ArithmeticOf(const v1::Call& call) {
  if (IsJudgedAcrossRanks(call)) return 0;
  if (!call.parts().empty()) return OfRegion(call);
  const std::string& op = call.op().name().text();
  double largest = 0;
  for (const v1::Tensor& tensor : call.tensors()) {
    if (tensor.has_statistics()) largest = std::max(largest, Elements(tensor));
  }
  if (largest == 0 || Communicates(OperatorName(op).space)) return 0;
  std::vector<const v1::Tensor*> given;
  for (const v1::Argument& argument : call.arguments()) {
    ForEachTensor(argument.value(), [&](uint32_t position) {
      given.push_back(&call.tensors(static_cast<int>(position)));
    });
  }
  if (OperatorName(op).for_each() || HasFact(op, Fact::kFusedOptimizer)) {
    double sum = 0;
    for (const v1::Tensor* tensor : given) sum += Elements(*tensor);
    return sum;
  }
  if (call.results().empty() || !call.results(0).has_tensor()) return largest;
  const v1::Tensor& result = call.tensors(static_cast<int>(call.results(0).tensor()));
  const OperatorFacts facts(op);
  // A backward operator has the incoming gradient first.
  const size_t first = absl::StrContains(facts.stem(), "backward") ? 1 : 0;
  const double passes = first == 0 ? 1 : 2;
  if (facts.Has(Fact::kMatrixProduct) || facts.Has(Fact::kScaledProduct)) {
    const size_t left = absl::StrContains(facts.stem(), "add") ? 1 : 0;
    if (left < given.size()) return 2 * Elements(result) * Size(*given[left], 1);
  }
  if (given.size() < first + 2) return largest;
  const v1::Tensor& second = *given[first + 1];
  if (facts.Has(Fact::kAttention)) return passes * 4 * Elements(*given[first]) * Size(second, 2);
  if (facts.Has(Fact::kConvolution) && second.shape_size() > 0 && second.shape(0) > 0) {
    const double terms = Elements(second) / static_cast<double>(second.shape(0));
    return passes * 2 * Elements(first == 0 ? result : *given[0]) * terms;
  }
  return largest;
}

}  // namespace probe
