#include "server/worker/references.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>

#include "common/base/text.h"
#include "common/record/held_chunks.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "common/torch/reference_wire.h"

namespace probe {
namespace {

[[noreturn]] void Refuse(std::string reason) {
  throw CannotJudge{v1::SKIP_UNSUPPORTED, std::move(reason)};
}

std::string BytesOf(const at::Tensor& plain) {
  return {static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()};
}

// Adds `value`, rounded once to the type of the tensor that it is to overwrite.
void AddPatch(ReferencePlace place, const at::Tensor& value, const v1::Tensor& record,
              std::vector<std::string>& answer) {
  if (value.sizes() != Ints(Layout::Of(record).shape)) {
    Refuse("a result has another shape than the reference's");
  }
  answer.emplace_back(reinterpret_cast<const char*>(&place), sizeof(place));
  answer.push_back(BytesOf(at::empty(value.sizes(), ToScalarType(record.dtype())).copy_(value)));
}

// The draws that a sound kernel makes from the job's generator. They depend on dtypes and strides.
Outputs Draw(const Recording& recording, const Extensions& extensions, std::string& state) {
  const std::optional<Kernel> kernel = FindBenchKernel(recording.call(), extensions);
  if (!kernel || state.empty() || recording.device_type() != "cpu") {
    Refuse("its random draws cannot be repeated on the CPU");
  }
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  generator.set_state(at::from_blob(state.data(), {std::ssize(state)}, at::kByte).clone());
  Outputs outputs = Invoke(*kernel, recording.call(), recording.Faithful(at::kCPU), {});
  state = BytesOf(generator.get_state());
  return outputs;
}

std::vector<std::string> Answer(const std::vector<std::string>& request,
                                const Extensions& extensions) {
  v1::Call call;
  if (!call.ParseFromString(request[0]) || !ValidateCall(call).ok())
    Refuse("its record is damaged");
  RequireReplayable(call);
  for (const v1::Tensor& tensor : call.tensors()) {
    if (tensor.type().text().starts_with("numpy.")) Refuse("it takes a NumPy array");
  }
  HeldChunks chunks;
  for (size_t i = 2; i < request.size(); i += 2) chunks[request[i]] = request[i + 1];
  const ContentReader read = [&](const v1::Content& content, char* out) {
    return AssembleFrom(chunks, content, out);
  };
  const Recording recording(call, read);
  const std::vector<Slot> slots = SlotsOf(call, 0);

  std::vector<std::string> answer(2);
  std::optional<Reference> reference;
  if (!IsRandom(call)) reference.emplace(recording, Traits(call), slots, extensions);
  const Outputs outputs =
      reference ? reference->outputs() : Draw(recording, extensions, answer[1] = request[1]);

  const std::vector<uint32_t>& operands = recording.operands();
  std::vector<const v1::Write*> writes(call.tensors_size());
  for (const v1::Write& write : call.writes()) writes[write.before()] = &write;
  std::vector<uint32_t> written;
  for (uint32_t index = 0; index < operands.size(); ++index) {
    const uint32_t position = operands[index];
    const v1::Write* write = writes[position];
    const bool recorded = write != nullptr;
    // A registered API has no schema to say what it writes.
    if ((recorded && write->declared()) ||
        (call.kind() == v1::Call::KIND_API && reference && reference->Wrote(position))) {
      written.push_back(index);
    } else if (recorded) {
      // The kernel had no business changing it. These come first, as a write may overlap one.
      AddPatch({1, index}, recording.at(position), call.tensors(position), answer);
    }
  }
  for (const uint32_t index : written) {
    const uint32_t position = operands[index];
    const v1::Write* write = writes[position];
    AddPatch({1, index}, outputs.tensors[position],
             call.tensors(write == nullptr ? position : write->after()), answer);
  }
  for (const Slot& slot : slots) {
    if (slot.operand >= 0 || IsUnspecified(call, slot)) continue;
    const at::Tensor value = slot.In(outputs);
    if (!value.defined()) continue;
    if (slot.recorded.has_tensor()) {
      AddPatch({0, static_cast<uint32_t>(slot.result)}, value, call.tensors(slot.recorded.tensor()),
               answer);
    } else if (call.results_size() == 1 && slots.size() == 1) {
      Refuse("it returns a number, which cannot be overwritten");
    }
  }
  return answer;
}

std::vector<std::string> AnswerOrRefuse(const std::vector<std::string>& request,
                                        const Extensions& extensions) try {
  return Answer(request, extensions);
} catch (const CannotJudge& why) {
  return {why.skip == v1::SKIP_UNKNOWN_OPERATOR
              ? R"(it is not ATen's, and no "load_library" file defines it or its reference)"
              : why.reason,
          ""};
} catch (const c10::Error& error) {
  return {absl::StrCat("the reference raised: ", FirstLine(error.what_without_backtrace())), ""};
} catch (const std::exception& error) {
  return {absl::StrCat("the reference raised: ", FirstLine(error.what())), ""};
}

}  // namespace

void ServeReferences(int socket, const Extensions& extensions) {
  const c10::NoGradGuard no_grad;
  while (const std::optional<std::vector<std::string>> request = ReadParts(socket)) {
    const std::vector<std::string> answer = AnswerOrRefuse(*request, extensions);
    if (!WriteParts(socket, std::vector<std::string_view>(answer.begin(), answer.end()))) return;
  }
}

}  // namespace probe
