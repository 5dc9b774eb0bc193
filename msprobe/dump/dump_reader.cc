#include "msprobe/dump/dump_reader.h"

#include <bit>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "common/record/record_names.h"
#include "msprobe/dump/tensor_file_reader.h"
#include "msprobe/dump/tensor_folder.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

// Only regular files: reading a pipe or a device might never end.
absl::StatusOr<std::string> ReadRegularFile(const fs::path& path) {
  if (std::error_code ignored; fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    return absl::InvalidArgumentError(path.string() + " is not a regular file");
  }
  return ReadFile(path);
}

void AddGap(v1::Gap::Reason reason, uint64_t calls, uint64_t step, DumpHeader& header) {
  if (calls == 0) return;
  v1::Gap& gap = header.gaps.emplace_back();
  gap.set_reason(reason);
  gap.set_step(step);
  gap.set_records(calls);
}

// Adds to `header`, and returns the offset of the file's records. Damage among them or after them
// is left in the stream's status.
absl::StatusOr<uint64_t> Survey(const fs::path& path, uint64_t step, JsonStream& stream,
                                DumpHeader& header) {
  Json value;
  if (!stream.Enter('{')) {
    if (!stream.Read(value)) return stream.status();
    return absl::InvalidArgumentError(path.string() + " is not a JSON object");
  }
  uint64_t data = 0;
  while (stream.Next()) {
    const std::string key = stream.key();
    if (const uint64_t offset = stream.offset(); key == "data" && stream.Enter('{')) {
      data = offset;
      while (stream.Next() && stream.Skip()) ++header.records;
      continue;
    }
    if (!stream.Read(value)) break;
    if (key == "framework" && !TextOf(value).empty() && TextOf(value) != "pytorch") {
      return absl::InvalidArgumentError(
          absl::StrCat(path.string(), " is a dump of ", TextOf(value), ", not of pytorch"));
    }
    if (key == "task" && header.task.empty()) header.task = TextOf(value);
    if (key == "level" && header.level.empty()) header.level = TextOf(value);
    if (key != "gaps" || !value.is_object()) continue;
    for (const auto& [word, calls] : value.get_ref<const Json::object_t&>()) {
      AddGap(FromWord<v1::Gap::Reason>(word).value_or(v1::Gap::REASON_CAPTURE_ERROR),
             calls.is_number_unsigned() ? calls.get<uint64_t>() : 0, step, header);
    }
  }
  if (data != 0) return data;
  ABSL_RETURN_IF_ERROR(stream.status());
  return absl::InvalidArgumentError(path.string() +
                                    " is no dump: it has no object called \"data\"");
}

// msprobe 8.1.1 saves an 8-bit float as float32.
absl::Status Narrow(v1::DType dtype, TensorFile& file) {
  const auto key = [](float x) { return std::isnan(x) ? UINT32_MAX : std::bit_cast<uint32_t>(x); };
  absl::flat_hash_map<uint32_t, char> codes;
  for (int bits = 0; bits < 256; ++bits) {
    const auto code = static_cast<char>(bits);
    double value = 0;
    Decode(dtype, &code, 1, &value);
    codes.try_emplace(key(static_cast<float>(value)), code);
  }
  std::string narrow(file.memory.size() / sizeof(float), '\0');
  for (size_t i = 0; i < narrow.size(); ++i) {
    float value = 0;
    file.memory.copy(reinterpret_cast<char*>(&value), sizeof value, i * sizeof value);
    const auto found = codes.find(key(value));
    if (found == codes.end()) {
      return absl::InvalidArgumentError(absl::StrCat("its values are not ", Info(dtype).name));
    }
    narrow[i] = found->second;
  }
  file.memory = std::move(narrow);
  file.tensor.set_dtype(dtype);
  return absl::OkStatus();
}

absl::StatusOr<TensorFile> ParseTensor(std::string_view bytes, const v1::Tensor& described) {
  ABSL_ASSIGN_OR_RETURN(TensorFile file, bytes.starts_with("\x93NUMPY") ? ReadNumpyFile(bytes)
                                                                        : ReadTorchFile(bytes));
  const DTypeInfo& type = Info(described.dtype());
  if (type.floating() && type.size == 1 && file.tensor.dtype() == v1::DTYPE_FLOAT32) {
    ABSL_RETURN_IF_ERROR(Narrow(described.dtype(), file));
  }
  const std::string found = DescribeTensor(file.tensor.dtype(), Layout::Of(file.tensor).shape);
  const std::string wanted = DescribeTensor(described.dtype(), Layout::Of(described).shape);
  if (found == wanted) return file;
  return absl::InvalidArgumentError(
      absl::StrCat("it holds ", found, " where its record says ", wanted));
}

}  // namespace

DumpHeader ReadDumpHeader(const DumpFolder& folder) {
  DumpHeader header;
  for (const fs::path& path : folder.data_files) {
    JsonStream stream(path);
    const bool whole = Survey(path, folder.step, stream, header).ok() && stream.status().ok();
    AddGap(v1::Gap::REASON_CAPTURE_ERROR, whole ? 0 : 1, folder.step, header);
  }
  return header;
}

DumpStepReader::DumpStepReader(const DumpFolder& folder,
                               std::function<void(const std::string&)> problem)
    : folder_(folder), problem_(std::move(problem)), parents_(folder.path / "construct.json") {
  if (folder.data_files.empty()) problem_(folder.path.string() + " has no dump.json or debug.json");
  if (!parents_.status().ok()) problem_(std::string(parents_.status().message()));
}

bool DumpStepReader::NextInFiles(DumpRecord& record) {
  while (data_ || next_file_ < folder_.data_files.size()) {
    if (!data_) {
      const fs::path& path = folder_.data_files[next_file_++];
      JsonStream survey(path);
      DumpHeader header = header_;
      const absl::StatusOr<uint64_t> offset = Survey(path, folder_.step, survey, header);
      damage_ = offset.ok() ? survey.status() : offset.status();
      if (!offset.ok()) {
        problem_(std::string(damage_.message()));
        continue;
      }
      header_ = std::move(header);
      data_.emplace(path).Seek(*offset);
      if (!data_->Enter('{')) data_.reset();
      continue;
    }
    Json entry;
    if (!data_->Next() || !data_->Read(entry)) {
      const absl::Status& damage = data_->status().ok() ? damage_ : data_->status();
      if (!damage.ok()) problem_(std::string(damage.message()));
      AddGap(v1::Gap::REASON_CAPTURE_ERROR, std::exchange(lost_, 0), folder_.step, header_);
      data_.reset();
      continue;
    }
    absl::StatusOr<DumpRecord> named = RecordNamed(data_->key());
    const absl::Status status = named.ok() ? ReadValues(entry, *named) : named.status();
    if (status.ok()) {
      record = *std::move(named);
      return true;
    }
    problem_(absl::StrCat(folder_.data_files[next_file_ - 1].string(), ": ", data_->key(),
                          " is left out: ", status.message()));
    ++lost_;
  }
  return false;
}

bool DumpStepReader::Next(DumpRecord& record) {
  for (std::string name; !NextInFiles(record);) {
    if (!parents_.NextUnasked(name) && !(header_.task == "structure" && Stacks().NextName(name)))
      return false;
    absl::StatusOr<DumpRecord> named = RecordNamed(name);
    if (!named.ok()) continue;  // Such as "optimizer".
    record = *std::move(named);
    record.call.set_left_out(header_.task != "structure" || StackOf(name) == nullptr);
    break;
  }
  parents_.SetParentOf(record.name, record.call);
  record.call.set_step(folder_.step);
  return true;
}

StackIndex& DumpStepReader::Stacks() {
  if (stacks_) return *stacks_;
  const fs::path& other = folder_.other_stack_file;
  // At level L1 only stack.json has the names of a structure's records.
  return stacks_.emplace(other.empty() ? folder_.path / "stack.json" : other,
                         /*keep_names=*/header_.task == "structure" && header_.level == "L1");
}

StackIndex::Stack DumpStepReader::StackOf(std::string_view name) {
  StackIndex::Stack stack = Stacks().Find(name);
  if (!stacks_->status().ok() && !std::exchange(told_of_stacks_, true)) {
    problem_(std::string(stacks_->status().message()));
  }
  return stack;
}

StackIndex::Stack DumpStepReader::StackOf(const v1::Call& call) {
  StackIndex::Stack stack = StackOf(CallName(call));
  if (stack != nullptr || !(call.gradient() || call.phase() == v1::PHASE_BACKWARD)) return stack;
  v1::Call forward;
  forward.set_kind(call.kind() == v1::Call::KIND_FUNCTION ? call.kind() : v1::Call::KIND_MODULE);
  *forward.mutable_op() = *forward.mutable_api() = call.op();
  return StackOf(CallName(forward));
}

DumpStep ReadDumpStep(const DumpFolder& folder, ProblemSink problem) {
  DumpStepReader reader(folder, problem);
  DumpStep step;
  for (DumpRecord record; reader.Next(record);) {
    record.stack = reader.StackOf(record.name);
    if (record.stack == nullptr) record.stack = reader.StackOf(record.call);
    step.records.push_back(std::move(record));
  }
  step.task = reader.header().task;
  step.level = reader.header().level;
  step.gaps = reader.header().gaps;
  return step;
}

absl::StatusOr<std::string> ReadDumpTensor(const DumpFolder& folder, const std::string& data_name,
                                           v1::Tensor& tensor) {
  const fs::path path = folder.path / kTensorFolder / data_name;
  if (data_name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    return absl::InvalidArgumentError(absl::StrCat(folder.path.string(), ": the data_name \"",
                                                   data_name, "\" is not a plain file name"));
  }
  if (std::error_code ignored; fs::is_symlink(path, ignored)) {
    return absl::InvalidArgumentError(path.string() + " is a link, which is not followed");
  }
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadRegularFile(path));
  absl::StatusOr<TensorFile> file = ParseTensor(bytes, tensor);
  if (!file.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path.string(), ": ", file.status().message()));
  }
  *tensor.mutable_strides() = file->tensor.strides();
  if (file->tensor.has_device()) *tensor.mutable_device() = file->tensor.device();
  tensor.set_conjugate(file->tensor.conjugate());
  tensor.set_negative(file->tensor.negative());
  return std::move(file->memory);
}

}  // namespace probe
