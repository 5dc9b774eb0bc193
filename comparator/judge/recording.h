// A recorded call's tensors, brought back to life.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/status/status.h"
#include "common/record/dtype.h"
#include "comparator/rules/errors.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

// Thrown within the judge when a call cannot be checked.
struct CannotJudge {
  v1::Skip skip;
  std::string reason;
};

// Writes a content's bytes to `out`.
using ContentReader = std::function<absl::Status(const v1::Content& content, char* out)>;

// Says that a call's tensors were put together from those of several ranks.
struct Joining {
  // Some tensor is the reduction of the ranks' partial values.
  bool partial = false;
  // For a tensor that is a sum of such values: how large they are, for each element, in float64.
  // The job has rounded values of that size, however small their sum. Undefined for any other
  // tensor.
  std::function<at::Tensor(const v1::Content&)> spread;
};

// By position in Call.tensors; undefined where there is none.
using Tensors = std::vector<at::Tensor>;

inline c10::IntArrayRef Ints(std::span<const int64_t> span) { return {span.data(), span.size()}; }

c10::ScalarType ToScalarType(v1::DType dtype);
v1::DType DTypeOf(const at::Tensor& tensor);
bool IsFloating(const at::Tensor& tensor);
// float64 or complex128 for a floating type; any other is left as it is.
c10::ScalarType Widest(c10::ScalarType type);
// Row-major on the CPU, with no lazy bits. Shares the tensor's memory if that is so already.
at::Tensor Plain(const at::Tensor& tensor);
// Of two plain tensors with one shape and dtype.
bool SameBits(const at::Tensor& a, const at::Tensor& b);
// Of a plain tensor.
Elements ElementsOf(const at::Tensor& tensor);
// A plain float64 tensor; a complex one gains a last dimension of 2.
at::Tensor Numbers(const at::Tensor& tensor);

// Loads tensors when they are first asked for. Methods throw CannotJudge, or what torch throws.
class Recording {
 public:
  // `call` is valid and resolved. The arguments must outlive this.
  Recording(const v1::Call& call, const ContentReader& read, const Joining* joining = nullptr);

  const v1::Call& call() const { return call_; }
  // The positions of the tensors among the arguments.
  const std::vector<uint32_t>& operands() const { return operands_; }

  // The tensor's values, on the CPU, with its strides unless it was packed. Do not write to it.
  const at::Tensor& at(uint32_t position) const;
  // The same, but it is read anew and is not kept, so the caller may write to it.
  at::Tensor Take(uint32_t position) const;
  // Its content as recorded, one byte an element.
  const at::Tensor& bytes(uint32_t position) const;

  // See Joining::spread.
  const at::Tensor& Spread(uint32_t position) const;

  // Row-major copies of the operands that share no memory; if `wide`, in float64.
  Tensors Dense(bool wide) const;

  // Copies of the operands with their recorded strides, alignment, lazy bits and overlaps.
  Tensors Faithful(c10::Device bench) const;
  // Where a tensor or a `device` argument that was on `recorded` belongs in a replay on `bench`.
  c10::Device Place(const std::string& recorded, c10::Device bench) const;
  // The type of the device that ran the call: "cpu", "cuda"...
  const std::string& device_type() const { return device_type_; }

 private:
  void PlaceOverlapping(const std::vector<uint32_t>& positions, c10::Device bench,
                        Tensors& out) const;

  const v1::Call& call_;
  const ContentReader& read_;
  const Joining* joining_;  // May be null.
  std::vector<uint32_t> operands_;
  std::string device_type_ = "cpu";
  mutable Tensors bytes_;
  mutable Tensors values_;
  mutable Tensors spreads_;
};

// Where in its storage a tensor lies, in bytes.
struct ByteRange {
  explicit ByteRange(const v1::Tensor& tensor);
  int64_t begin;
  int64_t end;
};

}  // namespace probe
