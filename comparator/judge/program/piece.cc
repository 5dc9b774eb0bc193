#include "comparator/judge/program/piece.h"

#include "comparator/judge/call_verdict.h"
#include "comparator/judge/program/input_layout.h"

namespace probe {

Piece::Piece(const v1::Call& region) : region_(region) {
  call_.set_kind(v1::Call::KIND_API);
  *call_.mutable_op() = region.op();
  *call_.mutable_precision() = region.precision();
}

v1::Value Piece::Adopt(const v1::Value& value, uint32_t memory) {
  v1::Value own;
  for (const v1::Value& item : value.list().items()) {
    *own.mutable_list()->add_items() = Adopt(item, 0);
  }
  if (!value.has_tensor()) return own.has_list() ? own : value;
  own.set_tensor(call_.tensors_size());
  v1::Tensor& tensor = *call_.add_tensors() = region_.tensors(static_cast<int>(value.tensor()));
  // An address may have been used for several tensors while the region ran.
  tensor.set_storage(memory);
  return own;
}

uint32_t Piece::AddInput(const v1::Value& value, uint32_t memory) {
  // An object such as a process group is of use only to operators that are never run.
  const bool foreign = value.has_opaque() || value.has_described() || value.has_dict();
  *call_.add_arguments()->mutable_value() = foreign ? v1::Value() : Adopt(value, memory);
  program_.set_inputs(call_.arguments_size());
  return program_.inputs() - 1;
}

void Piece::AddResult(const v1::Value& value) { *call_.add_results() = Adopt(value, 0); }

Results Piece::Run(const std::vector<c10::IValue>& inputs, const Extensions& extensions,
                   Interpreter::Mode mode, uint64_t seed) const {
  std::vector<const v1::Tensor*> records;
  std::vector<v1::DType> dtypes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const v1::Value& value = call_.arguments(static_cast<int>(i)).value();
    records.push_back(value.has_tensor() ? &call_.tensors(static_cast<int>(value.tensor()))
                                         : nullptr);
    dtypes.push_back(value.has_tensor() ? records.back()->dtype() : v1::DTYPE_UNSPECIFIED);
  }
  std::vector<bool> written(inputs.size());
  for (const uint32_t input : program_.written_inputs()) written.at(input) = true;
  std::vector<c10::IValue> arranged = inputs;
  ArrangeInputs(records, written, mode != Interpreter::Mode::kAsInTheJob, arranged);
  return Interpreter(region_, extensions, mode, seed).RunAll(program_, arranged, dtypes);
}

Judgement Piece::Judge(const Meaning& meaning, const ContentReader& read, JudgeOptions options,
                       const v1::Policy::Rule& rule) const {
  options.extensions.meaning = &meaning;
  options.bench = c10::kCPU;
  options.cautious = true;  // A variant for each of its inputs would take too long.
  options.inspect = nullptr;
  Judgement judgement = JudgePart(call_, 0, nullptr, read, options, rule);
  judgement.verdict.clear_blame();  // The bench has not run the job's kernels.
  return judgement;
}

}  // namespace probe
