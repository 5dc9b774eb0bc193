#include "comparator/analysis/compare/settings.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/dtype.h"

namespace probe::compare {
namespace {

using Summary = v1::CompareSummary;

void Add(std::string_view name, std::string_view tested, std::string_view reference,
         std::string_view call, Summary& summary) {
  if (tested == reference || tested.empty() || reference.empty() ||
      std::ranges::find(summary.settings(), name, &Summary::Setting::name) !=
          summary.settings().end()) {
    return;
  }
  Summary::Setting& setting = *summary.add_settings();
  setting.set_name(name);
  setting.set_tested(tested);
  setting.set_reference(reference);
  setting.set_call(call);
}

// Adds, in the order of their names, the entries that differ or that only one run has.
void AddEntries(const google::protobuf::Map<std::string, std::string>& tested,
                const google::protobuf::Map<std::string, std::string>& reference,
                std::string_view absent, Summary& summary) {
  std::set<std::string_view> names;
  for (const auto* entries : {&tested, &reference}) {
    for (const auto& [name, value] : *entries) names.insert(name);
  }
  names.erase("torch");  // It is listed as torch_version.
  for (const std::string_view name : names) {
    const auto value_in = [&](const auto& entries) -> std::string_view {
      const auto found = entries.find(name);
      if (found == entries.end()) return absent;
      return found->second.empty() ? std::string_view("empty") : found->second;
    };
    Add(name, value_in(tested), value_in(reference), "", summary);
  }
}

std::string Text(v1::Precision::Float32 operands) {
  return operands == v1::Precision::FLOAT32_UNSPECIFIED ? "ieee" : Word(operands);
}
std::string_view Text(bool flag) { return flag ? "on" : "off"; }
std::string_view Text(v1::DType dtype) {
  return dtype == v1::DTYPE_UNSPECIFIED ? "off" : Info(dtype).name;
}

}  // namespace

void CompareEnvironments(const v1::Environment& tested, const v1::Environment& reference,
                         Summary& summary) {
  Add("task", tested.task(), reference.task(), "", summary);
  Add("level", tested.level(), reference.level(), "", summary);
  // A folder says no more, and an imported run only where it came from.
  if (tested.torch_version().empty() || reference.torch_version().empty()) return;
  Add("host", tested.host(), reference.host(), "", summary);
  Add("device", tested.device(), reference.device(), "", summary);
  Add("device_name", tested.device_name(), reference.device_name(), "", summary);
  Add("driver", tested.driver(), reference.driver(), "", summary);
  Add("torch_version", tested.torch_version(), reference.torch_version(), "", summary);
  Add("python_version", tested.python_version(), reference.python_version(), "", summary);
  Add("probe_version", tested.probe_version(), reference.probe_version(), "", summary);
  Add("world_size", absl::StrCat(tested.world_size()), absl::StrCat(reference.world_size()), "",
      summary);
  // An earlier release recorded neither, and nor does a trainer in C++. Any other run lists torch.
  if (tested.packages().empty() || reference.packages().empty()) return;
  AddEntries(tested.packages(), reference.packages(), "not installed", summary);
  AddEntries(tested.variables(), reference.variables(), "unset", summary);
}

void ComparePrecision(const CallPair& pair, Summary& summary) {
  for (const LeafPair& row : pair.rows) {
    if (!row.tensors()) continue;
    const v1::DType own = row.tested->AsTensor().dtype(), other = row.reference->AsTensor().dtype();
    if (own != other) Add("dtype", Info(own).name, Info(other).name, pair.name, summary);
  }
  if (!pair.tested->has_precision() || !pair.reference->has_precision()) return;
  const auto flag = [&](std::string_view name, auto get) {
    const auto own = (pair.tested->precision().*get)(),
               other = (pair.reference->precision().*get)();
    if (own != other) Add(name, Text(own), Text(other), pair.name, summary);
  };
  flag("autocast", &v1::Precision::autocast);
  flag("default_dtype", &v1::Precision::default_dtype);
  flag("float32_matmul", &v1::Precision::matmul);
  flag("float32_convolution", &v1::Precision::convolution);
  flag("float32_rnn", &v1::Precision::rnn);
  flag("float16_reduction", &v1::Precision::float16_reduction);
  flag("bfloat16_reduction", &v1::Precision::bfloat16_reduction);
  flag("float16_accumulation", &v1::Precision::float16_accumulation);
  flag("deterministic", &v1::Precision::deterministic);
}

}  // namespace probe::compare
