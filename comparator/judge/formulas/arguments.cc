#include "comparator/judge/formulas/arguments.h"

namespace probe {

at::Tensor Argument::tensor() const { return present() ? value_.toTensor() : at::Tensor(); }

std::vector<at::Tensor> Argument::tensors() const {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& item : value_.toListRef()) tensors.push_back(item.toTensor());
  return tensors;
}

double Argument::real() const {
  return value_.isTensor() ? value_.toTensor().item<double>() : value_.toScalar().toDouble();
}

int64_t Argument::integer() const { return value_.toScalar().toLong(); }

std::vector<int64_t> Argument::integers() const {
  std::vector<int64_t> integers;
  for (const c10::IValue& item : value_.toListRef()) integers.push_back(Argument(item).integer());
  return integers;
}

Argument Arguments::Any(std::initializer_list<std::string_view> spellings) const {
  const auto found = std::ranges::find_first_of(names, spellings);
  return At(found - names.begin());
}

Argument Arguments::At(size_t position) const {
  return Argument(position < values.size() ? values[position] : c10::IValue());
}

}  // namespace probe
