// Python's arithmetic on numbers, by which a program with dynamic shapes works out its sizes.
#include <ATen/ATen.h>

#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

using T = const at::Tensor&;

at::Tensor Operand(const Arguments& arguments, size_t position) {
  const c10::Scalar number = arguments.At(position).value().toScalar();
  return at::scalar_tensor(number, number.isFloatingPoint() ? at::kDouble : number.type());
}

}  // namespace

void AddScalarFormulas(FormulaTable& python) {
  using Unary = at::Tensor (*)(T);
  using Binary = at::Tensor (*)(T, T);
  for (const auto& [name, formula] : std::initializer_list<std::pair<const char*, Unary>>{
           {"neg", [](T a) { return -a; }},
           {"abs", [](T a) { return a.abs(); }},
           {"not", [](T a) { return a.logical_not(); }},
           {"float", [](T a) { return a.to(at::kDouble); }},
           {"int", [](T a) { return a.to(at::kLong); }},
           {"trunc", [](T a) { return a.to(at::kLong); }},
           {"floor", [](T a) { return a.floor().to(at::kLong); }},
           {"ceil", [](T a) { return a.ceil().to(at::kLong); }},
           {"round", [](T a) { return a.round().to(at::kLong); }},
           {"sqrt", [](T a) { return a.to(at::kDouble).sqrt(); }}}) {
    python[name] = [formula](const Arguments& a) -> Results {
      return {formula(Operand(a, 0)).item()};
    };
  }
  for (const auto& [name, formula] : std::initializer_list<std::pair<const char*, Binary>>{
           {"add", [](T a, T b) { return a + b; }},
           {"sub", [](T a, T b) { return a - b; }},
           {"mul", [](T a, T b) { return a * b; }},
           {"truediv", [](T a, T b) { return a.to(at::kDouble) / b; }},
           {"floordiv", [](T a, T b) { return a.floor_divide(b); }},
           {"mod", [](T a, T b) { return a.remainder(b); }},
           {"pow", [](T a, T b) { return a.pow(b); }},
           {"max", [](T a, T b) { return a.maximum(b); }},
           {"min", [](T a, T b) { return a.minimum(b); }},
           {"and", [](T a, T b) { return a & b; }},
           {"or", [](T a, T b) { return a | b; }},
           {"eq", [](T a, T b) { return a == b; }},
           {"ne", [](T a, T b) { return a != b; }},
           {"lt", [](T a, T b) { return a < b; }},
           {"le", [](T a, T b) { return a <= b; }},
           {"gt", [](T a, T b) { return a > b; }},
           {"ge", [](T a, T b) { return a >= b; }}}) {
    python[name] = [formula](const Arguments& a) -> Results {
      return {formula(Operand(a, 0), Operand(a, 1)).item()};
    };
  }
}

}  // namespace probe
