// An upload's message from its bytes to a checked batch, and then what uses its calls.

#include "common/record/record.h"

#include <filesystem>
#include <map>

#include "msprobe/dump/dump_writer.h"
#include "server/ingest/checks.h"
#include "server/ingest/decoder.h"
#include "tests/fuzz/message_mutator.h"
#include "tests/fuzz/support.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostBytes = 1 << 16;

void UseTensors(v1::Call& call) {
  for (v1::Tensor& tensor : *call.mutable_tensors()) {
    if (!tensor.has_content()) continue;
    if (tensor.content().size_bytes() <= kMostBytes) {
      std::string memory(tensor.content().size_bytes(), '\x81');
      const std::string chunk = memory;
      const auto source = [&](auto, auto take) { return take(chunk); };
      Require(AssembleContent(tensor.content(), source, memory.data()).ok());
      UseTensor(tensor, memory);
    }
    if (!tensor.content().digests().empty() || Layout::Of(tensor).ElementCount() > kMostBytes) {
      tensor.clear_content();
    }
  }
}

// Whatever its names are, a dump's files lie where its steps' files belong.
void WriteDump(const std::vector<v1::Call*>& calls) {
  static const fs::path root = fs::temp_directory_path() / "dump";
  DumpWriter::Options options{.root = root};
  options.environment.set_task("tensor");
  options.environment.set_level(calls.size() % 2 == 0 ? "mix" : "L2");
  DumpWriter writer(options);
  for (v1::Call* call : calls) {
    call->set_step(0);
    const auto no_chunks = [](auto, auto) { return absl::NotFoundError(""); };
    Require(writer.Add(*call, no_chunks).ok());
  }
  Require(writer.Flush().ok());
  std::error_code none;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(root, none)) {
    const bool tensor = file.path().extension() == ".pt";
    Require(file.is_directory() ||
            file.path().parent_path() ==
                root / (tensor ? "step0/rank0/dump_tensor_data" : "step0/rank0"));
  }
  fs::remove_all(root);
}

absl::Status Use(Received received) {
  v1::UploadRequest& request = *received.request;
  if (request.has_hello()) return ValidateHello(request.hello(), Verdicts::kTaken);
  v1::Batch& batch = *request.mutable_batch();
  if (absl::Status valid = ValidateBatch(batch, Verdicts::kTaken); !valid.ok()) return valid;
  std::map<uint32_t, std::string> names;
  for (const v1::Name& name : batch.dictionary().names()) names[name.id()] = name.text();
  std::vector<v1::Call*> calls;
  for (v1::Entry& entry : *batch.mutable_entries()) {
    if (!entry.has_call()) continue;
    v1::Call& call = *calls.emplace_back(entry.mutable_call());
    ForEachName(call, [&](v1::Name& name) { name.set_text(names[name.id()]); });
    for (const v1::Value& result : call.results()) {
      ForEachTensor(result, [&](uint32_t at) { Require(std::cmp_less(at, call.tensors_size())); });
    }
    OperatorMatches(BareApiName(call), call.op().name().text());
    Require(!CallName(call).empty() || !call.has_api());

    UseTensors(call);
  }
  if (batch.acknowledge()) WriteDump(calls);  // Files are slow, so only for some.
  return absl::OkStatus();
}

// Gives a tensor the bytes that its layout asks for, so that odd layouts get past the checks.
void FitContent(v1::Tensor& tensor) {
  const Layout layout = Layout::Of(tensor);
  if (!tensor.has_content() || !layout.Validate().ok()) return;
  const int64_t size =
      (tensor.packed() ? layout.ElementCount() : layout.Extent()) * Info(tensor.dtype()).size;
  if (size > kMostBytes) return;
  tensor.clear_content();
  SetContent(size, std::string(ReferenceBytes(size), '\xff'), *tensor.mutable_content());
}

}  // namespace

void Fuzz(std::string_view input) {
  // As from the network, in pieces.
  std::vector<grpc::Slice> slices;
  for (size_t at = 0, size = 7; at <= input.size(); at += size, size *= 3) {
    slices.emplace_back(std::string(input.substr(at, size)));
  }
  grpc::ByteBuffer bytes(slices.data(), slices.size());
  Decoder().Decode(bytes, Use).IgnoreError();
}

}  // namespace probe

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  probe::MessageMutator mutator(seed);
  probe::v1::UploadRequest request;
  if (mutator.Below(8) == 0 || !request.ParseFromString(std::string_view(data, size))) {
    return LLVMFuzzerMutate(data, size, most);
  }
  for (size_t changes = 1 + mutator.Below(3); changes > 0; --changes) mutator.Mutate(request);
  if (request.has_batch() && mutator.Below(4) > 0) {
    for (probe::v1::Entry& entry : *request.mutable_batch()->mutable_entries()) {
      if (!entry.has_call()) continue;
      std::ranges::for_each(*entry.mutable_call()->mutable_tensors(), probe::FitContent);
    }
  }
  return request.SerializeAsString().copy(data, most);
}
