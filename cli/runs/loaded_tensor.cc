#include "cli/runs/loaded_tensor.h"

#include <array>
#include <charconv>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/tensor_text.h"
#include "common/base/files.h"
#include "common/record/dtype.h"
#include "common/record/elements.h"
#include "common/record/record.h"
#include "common/record/reported.h"
#include "common/record/statistics.h"
#include "msprobe/dump/tensor_file_reader.h"

namespace probe {
namespace {

LoadedTensor Loaded(std::string name, const v1::Tensor& from, std::string elements) {
  LoadedTensor loaded{.name = std::move(name), .elements = std::move(elements)};
  v1::Tensor& tensor = loaded.tensor;
  tensor.set_dtype(from.dtype());
  *tensor.mutable_shape() = from.shape();
  const std::vector<int64_t> strides = RowMajorStrides(from.shape());
  tensor.mutable_strides()->Assign(strides.begin(), strides.end());
  Statistics taken;
  taken.Add(tensor.dtype(), loaded.elements.data(), Layout::Of(tensor).ElementCount());
  v1::Statistics& statistics = *tensor.mutable_statistics();
  statistics.set_min(taken.min <= taken.max ? taken.min : 0);
  statistics.set_max(taken.min <= taken.max ? taken.max : 0);
  statistics.set_sum(taken.sum);
  statistics.set_sum_of_squares(taken.sum_of_squares);
  statistics.set_nan_count(taken.nan_count);
  statistics.set_positive_infinity_count(taken.positive_infinity_count);
  statistics.set_negative_infinity_count(taken.negative_infinity_count);
  return loaded;
}

template <typename Number>
std::string Shortest(const Number& number) {
  std::array<char, 32> text;
  return {text.data(), std::to_chars(text.begin(), text.end(), number).ptr};
}

template <typename Integer>
std::string IntegerAt(const std::string& elements, int64_t index) {
  Integer number = 0;
  std::memcpy(&number, elements.data() + index * sizeof number, sizeof number);
  return Shortest(number);
}

}  // namespace

int64_t LoadedTensor::numbers() const {
  const DTypeInfo& type = Info(tensor.dtype());
  return std::ssize(elements) / type.size * type.parts();
}

double LoadedTensor::Number(int64_t index) const {
  const DTypeInfo& type = Info(tensor.dtype());
  std::array<double, 2> parts{};
  Decode(tensor.dtype(), elements.data() + index / type.parts() * type.size, 1, parts.data());
  return parts[index % type.parts()];
}

std::string LoadedTensor::Text(int64_t index) const {
  if (tensor.dtype() == v1::DTYPE_INT64) return IntegerAt<int64_t>(elements, index);
  if (tensor.dtype() == v1::DTYPE_UINT64) return IntegerAt<uint64_t>(elements, index);
  const DTypeInfo& type = Info(tensor.dtype());
  const double number = Number(index);
  if (std::isnan(number)) return "nan";
  if (!type.floating()) return Shortest(static_cast<int64_t>(number));
  return type.size / type.parts() == sizeof number ? Shortest(number)
                                                   : Shortest(static_cast<float>(number));
}

std::string LoadedTensor::Coordinates(int64_t index) const {
  const int parts = Info(tensor.dtype()).parts();
  std::vector<int64_t> coordinates(tensor.shape_size());
  int64_t rest = index / parts;
  for (int d = tensor.shape_size(); d-- > 0; rest /= tensor.shape(d))
    coordinates[d] = rest % tensor.shape(d);
  return absl::StrCat("[", absl::StrJoin(coordinates, ", "), "]",
                      parts == 1       ? ""
                      : index % 2 == 0 ? ".real"
                                       : ".imag");
}

bool IsTensorFile(const std::filesystem::path& path) {
  return path.extension() == ".npy" || path.extension() == ".pt" || path.extension() == ".pth";
}

absl::StatusOr<LoadedTensor> LoadTensorFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<TensorFile> file = bytes.starts_with("\x93NUMPY") || path.extension() == ".npy"
                                        ? ReadNumpyFile(bytes)
                                        : ReadTorchFile(bytes);
  if (!file.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path.string(), ": ", file.status().message(),
                     IsTensorFile(path) ? ""
                                        : "; a raw kernel dump of Ascend's must first be converted "
                                          "by its own toolkit, with CANN's msaccucmp.py"));
  }
  ABSL_ASSIGN_OR_RETURN(std::string elements, ElementsOf(file->tensor, std::move(file->memory)));
  return Loaded(path.string(), file->tensor, std::move(elements));
}

absl::StatusOr<LoadedTensor> LoadTensor(const Endpoint& endpoint, const TensorChoice& choice) {
  if (std::error_code ignored; choice.name.empty()) {
    if (IsTensorFile(choice.source) || std::filesystem::is_regular_file(choice.source, ignored)) {
      return LoadTensorFile(choice.source);
    }
    return absl::InvalidArgumentError(
        absl::StrCat(choice.source,
                     " is no tensor file; of a run or a dump, also give a tensor's name, which "
                     "`probe find` lists"));
  }
  absl::StatusOr<LoadedTensor> loaded =
      absl::NotFoundError(absl::StrCat(choice.source, " has no tensor \"", choice.name,
                                       "\"; `probe find` lists those that begin with a prefix"));
  Problems problems;
  const auto take = [&](const SourceAttempt& attempt, CallCursor& cursor, v1::Call& call,
                        const std::string& wanted) -> absl::StatusOr<bool> {
    if (!wanted.starts_with(CallName(call))) return true;
    const std::vector<NamedTensor> tensors = TensorsOf(call);
    const auto found = std::ranges::find_if(tensors, [&](const NamedTensor& tensor) {
      return tensor.name == wanted || tensor.name + ".pt" == wanted;
    });
    if (found == tensors.end()) return true;
    const std::string name =
        absl::StrCat(found->name, ", rank ", attempt.rank, ", step ", call.step());
    absl::StatusOr<std::string> elements = ReadElements(cursor, call, found->position);
    const v1::Tensor& tensor = call.tensors(static_cast<int>(found->position));
    if (elements.ok()) {
      loaded = Loaded(name, tensor, *std::move(elements));
    } else {
      loaded = absl::Status(
          elements.status().code(),
          absl::StrCat(name, " (", SummaryText(tensor), "): ", elements.status().message()));
    }
    return false;
  };
  ABSL_RETURN_IF_ERROR(ForEachRecord(endpoint, choice, problems, take));
  problems.Finish();
  return loaded;
}

}  // namespace probe
