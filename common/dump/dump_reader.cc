#include "common/dump/dump_reader.h"

#include <bit>
#include <cmath>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/dtype.h"
#include "common/dump/tensor_file_reader.h"
#include "common/dump/tensor_folder.h"
#include "common/files.h"
#include "common/layout.h"
#include "common/record.h"
#include "common/text.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using Stack = std::shared_ptr<const std::vector<v1::Frame>>;

// Only regular files: reading a pipe or a device might never end.
absl::StatusOr<std::string> ReadRegularFile(const fs::path& path) {
  if (std::error_code ignored; fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    return absl::InvalidArgumentError(path.string() + " is not a regular file");
  }
  return ReadFile(path);
}

// Always an object; an empty one if the file is missing.
Json ReadObject(const fs::path& path, size_t entry_depth, ProblemSink problem) {
  Json document;
  const absl::StatusOr<std::string> text = ReadRegularFile(path);
  if (!text.ok()) {
    if (!absl::IsNotFound(text.status())) problem(std::string(text.status().message()));
  } else if (const absl::Status read = ReadJson(*text, entry_depth, document); !read.ok()) {
    problem(absl::StrCat(path.string(), " is cut short or damaged, and was read only up to there: ",
                         read.message()));
  } else if (!document.is_object()) {
    problem(path.string() + " is not a JSON object");
  }
  return document.is_object() ? std::move(document) : Json::object();
}

const Json::object_t& Entries(const Json& object) {
  return object.get_ref<const Json::object_t&>();
}

absl::flat_hash_map<std::string, Stack> ReadStacks(const Json& file) {
  const bool grouped = file.contains("0");
  absl::flat_hash_map<std::string, Stack> stacks;
  for (const auto& [key, entry] : Entries(file)) {
    if (!entry.is_array() || (grouped && entry.size() != 2)) continue;
    const auto frames = std::make_shared<std::vector<v1::Frame>>();
    for (const Json& line : grouped ? entry[1] : entry) frames->push_back(ReadFrame(TextOf(line)));
    if (!grouped) {
      stacks[key] = frames;
      continue;
    }
    for (const Json& name : entry[0]) stacks[TextOf(name)] = frames;
  }
  return stacks;
}

void AddGap(v1::Gap::Reason reason, uint64_t calls, const DumpFolder& folder, DumpStep& step) {
  if (calls == 0) return;
  v1::Gap& gap = step.gaps.emplace_back();
  gap.set_reason(reason);
  gap.set_step(folder.step);
  gap.set_records(calls);
}

void ReadDataFile(const DumpFolder& folder, const fs::path& path, ProblemSink problem,
                  DumpStep& step) {
  bool damaged = false;
  const Json file = ReadObject(path, 2, [&](const std::string& text) {
    damaged = true;
    problem(text);
  });
  const std::string_view framework = TextOf(Member(file, "framework"));
  if (!framework.empty() && framework != "pytorch") {
    return problem(absl::StrCat(path.string(), " is a dump of ", framework, ", not of pytorch"));
  }
  if (!Member(file, "data").is_object()) {
    if (!damaged) problem(path.string() + " is no dump: it has no object called \"data\"");
    return;
  }
  if (step.task.empty()) {
    step.task = TextOf(Member(file, "task"));
    step.level = TextOf(Member(file, "level"));
  }
  uint64_t lost = 0;
  for (const auto& [name, entry] : Entries(Member(file, "data"))) {
    absl::StatusOr<DumpRecord> record = RecordNamed(name);
    const absl::Status status = record.ok() ? ReadValues(entry, *record) : record.status();
    if (status.ok()) {
      step.records.push_back(*std::move(record));
    } else {
      problem(absl::StrCat(path.string(), ": ", name, " is left out: ", status.message()));
      ++lost;
    }
  }
  AddGap(v1::Gap::REASON_CAPTURE_ERROR, lost, folder, step);
  if (!Member(file, "gaps").is_object()) return;
  for (const auto& [word, calls] : Entries(Member(file, "gaps"))) {
    AddGap(FromWord<v1::Gap::Reason>(word).value_or(v1::Gap::REASON_CAPTURE_ERROR),
           calls.is_number_unsigned() ? calls.get<uint64_t>() : 0, folder, step);
  }
}

void ReadParents(const Json& file, DumpStep& step) {
  absl::flat_hash_map<std::string, size_t> positions;
  for (size_t i = 0; i < step.records.size(); ++i) positions[step.records[i].name] = i;
  for (const auto& [name, entry] : Entries(file)) {
    if (!positions.contains(name)) {
      absl::StatusOr<DumpRecord> record = RecordNamed(name);
      if (!record.ok()) continue;  // Such as "optimizer".
      record->call.set_left_out(true);
      positions[name] = step.records.size();
      step.records.push_back(*std::move(record));
    }
    // Under Megatron it is the parent and a micro step.
    const Json& parent = entry.is_array() && !entry.empty() ? entry[0] : entry;
    SetParent(TextOf(parent), step.records[positions[name]].call);
  }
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

DumpStep ReadDumpStep(const DumpFolder& folder, ProblemSink problem) {
  DumpStep step;
  if (folder.data_files.empty()) problem(folder.path.string() + " has no dump.json or debug.json");
  for (const fs::path& path : folder.data_files) ReadDataFile(folder, path, problem, step);
  ReadParents(ReadObject(folder.path / "construct.json", 1, problem), step);
  const auto stacks = ReadStacks(ReadObject(folder.path / "stack.json", 1, problem));
  for (DumpRecord& record : step.records) {
    record.call.set_step(folder.step);
    if (const auto found = stacks.find(record.name); found != stacks.end()) {
      record.stack = found->second;
      if (step.task == "structure") record.call.set_left_out(false);
    }
  }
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
