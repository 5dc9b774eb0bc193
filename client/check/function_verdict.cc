#include "client/check/function_verdict.h"

#include "common/record/held_chunks.h"
#include "comparator/judge/isolated_torch_state.h"

namespace probe::check {
namespace {

// Adds a row-major copy of the tensor to the call, and returns its position.
uint32_t AddTensor(const at::Tensor& tensor, v1::Call& call) {
  const at::Tensor plain = Plain(tensor);
  v1::Tensor& record = *call.add_tensors();
  record.set_dtype(DTypeOf(plain));
  record.mutable_shape()->Add(plain.sizes().begin(), plain.sizes().end());
  record.mutable_strides()->Add(plain.strides().begin(), plain.strides().end());
  record.set_storage(call.tensors_size());
  record.mutable_device()->set_text(tensor.device().str());
  record.set_packed(true);
  record.mutable_content()->set_size_bytes(plain.nbytes());
  record.mutable_content()->set_data(
      std::string_view(static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()));
  return call.tensors_size() - 1;
}

}  // namespace

v1::Verdict JudgeFunction(const std::string& name, const Kernel& reference,
                          std::span<const at::Tensor> operands,
                          std::span<const at::Tensor> results) {
  const IsolatedTorchState isolation;
  v1::Call call;
  call.set_kind(v1::Call::KIND_API);
  call.mutable_op()->mutable_name()->set_text(name);
  for (const at::Tensor& operand : operands) {
    const uint32_t position = AddTensor(operand, call);
    call.add_arguments()->mutable_value()->set_tensor(position);
  }
  for (const at::Tensor& result : results) {
    const uint32_t position = AddTensor(result, call);
    call.add_results()->set_tensor(position);
  }
  const auto read = [](const v1::Content& content, char* out) {
    return AssembleFrom({}, content, out);
  };
  const JudgeOptions options{
      .extensions = {.find_reference = [&](std::string_view) { return std::optional(reference); }},
      .cautious = true};
  return Judge(call, read, options).verdict;
}

}  // namespace probe::check
