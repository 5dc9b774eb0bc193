// What a kernel is given, be it one of torch's, a formula or a user's reference.
#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace probe {

// One argument, read as whatever the caller needs. A mismatch throws c10::Error.
class Argument {
 public:
  explicit Argument(c10::IValue value) : value_(std::move(value)) {}

  bool present() const { return !value_.isNone(); }
  const c10::IValue& value() const { return value_; }
  // Undefined if absent.
  at::Tensor tensor() const;
  std::vector<at::Tensor> tensors() const;
  // A number, a bool, or a tensor of one element.
  double real() const;
  double real(double fallback) const { return present() ? real() : fallback; }
  int64_t integer() const;
  int64_t integer(int64_t fallback) const { return present() ? integer() : fallback; }
  // False if absent.
  bool flag() const { return real(0) != 0; }
  std::vector<int64_t> integers() const;
  std::string text() const { return present() ? value_.toStringRef() : ""; }

 private:
  c10::IValue value_;
};

struct Arguments {
  // Empty for a positional argument of a registered API.
  std::vector<std::string_view> names;
  // Lists are untyped.
  std::vector<c10::IValue> values;
  // An IValue holds a dtype as a bare number.
  std::vector<bool> is_dtype;

  // Each gives an absent argument if there is no such one.
  Argument operator[](std::string_view name) const { return Any({name}); }
  Argument Any(std::initializer_list<std::string_view> spellings) const;
  Argument At(size_t position) const;
};

// None stands for a result that the kernel leaves open. It may write to its arguments.
using Results = std::vector<c10::IValue>;
using Kernel = std::function<Results(const Arguments&)>;

}  // namespace probe
