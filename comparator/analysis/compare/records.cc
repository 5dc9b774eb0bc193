#include "comparator/analysis/compare/records.h"

#include <cmath>

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "common/operators/value_roles.h"
#include "common/record/across_ranks.h"
#include "common/record/record.h"
#include "common/record/record_names.h"
#include "common/record/reported.h"

namespace probe::compare {
namespace {

// Folders and imported runs name no torch, and have no operators beyond their level's.
bool HasOperators(const v1::Environment& environment) {
  return !environment.torch_version().empty() && environment.task() != "structure";
}

bool HasValues(const v1::Tensor& tensor) {
  return tensor.has_statistics() || tensor.has_reported() || tensor.has_content();
}

void Mix(uint64_t& hash, const auto&... parts) { hash = absl::HashOf(hash, parts...); }

void MixArguments(uint64_t& hash, const v1::Value& value) {
  if (value.has_integer() || value.has_real() || value.has_boolean() || value.has_text()) {
    Mix(hash, value.integer(), value.real(), value.boolean(), value.text().text());
  }
  for (const v1::Value& item : value.list().items()) MixArguments(hash, item);
}

}  // namespace

bool IsOperator(const v1::Call& call) {
  return call.kind() == v1::Call::KIND_OPERATOR || call.kind() == v1::Call::KIND_NESTED_OPERATOR;
}

bool IsGradient(const v1::Call& call) {
  return call.gradient() || call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS;
}

Scope Scope::Of(const v1::Environment& tested, const v1::Environment& reference,
                const v1::CompareOptions& options) {
  const auto both = [&](std::initializer_list<std::string_view> levels) {
    return IsOneOf(tested.level(), levels) && IsOneOf(reference.level(), levels);
  };
  const bool alike = tested.level() == reference.level();
  Scope scope;
  scope.modules = alike || both({"L0", "mix"});
  scope.apis = alike ? tested.level() != "L0" : both({"L1", "L2", "mix"});
  scope.operators = HasOperators(tested) && HasOperators(reference);
  scope.level = alike ? tested.level() : scope.apis ? "L1" : "L0";
  scope.values = tested.task() != "structure" && reference.task() != "structure";
  scope.any_namespace = !options.layer_mapping().empty();
  scope.any_class = options.fuzzy_match() || scope.any_namespace;
  return scope;
}

bool Scope::Holds(const v1::Call& call) const {
  if ((call.left_out() && values) || IsJudgedAcrossRanks(call)) return false;
  switch (call.kind()) {
    case v1::Call::KIND_MODULE:
      return modules;
    case v1::Call::KIND_PARAMETER_GRADIENTS:
      return modules && values;
    case v1::Call::KIND_FUNCTION:
      return apis;
    case v1::Call::KIND_SAVED:
      return true;
    case v1::Call::KIND_STATE:
      return false;
    default:
      // A view computes nothing, and backends differ in those that they take.
      return operators ? !IsOperator(call) || std::ranges::any_of(call.tensors(), HasValues)
                       : InDumpAt(level, call);
  }
}

std::string Scope::NameOf(const v1::Call& call) const {
  return operators ? CallName(call) : RecordName(call);
}

std::string RecordStream::ModuleKey(const v1::Label& module) const {
  if (layers_ != nullptr) return layers_->Map(ModulePath(module));
  return scope_.any_class ? std::string(ModulePath(module)) : module.name().text();
}

Features RecordStream::FeaturesOf(const v1::Call& call, std::string_view name) {
  Features features{.name = absl::HashOf(name)};
  if (scope_.modules || scope_.operators) features.module = absl::HashOf(ModuleKey(call.module()));
  std::vector<float> norms;
  for (const v1::Tensor& tensor : call.tensors()) {
    const v1::Reported reported = Report(tensor);
    Mix(features.shapes, absl::MakeConstSpan(tensor.shape()));
    Mix(features.values, reported.max(), reported.min(), reported.norm());
    norms.push_back(std::isfinite(reported.norm()) ? std::abs(reported.norm()) : 0);
    checksums_ |= !reported.checksum().empty();
  }
  size_t slot = 0;
  for (const v1::Argument& argument : call.arguments()) {
    MixArguments(features.arguments, argument.value());
    ForEachTensor(argument.value(), [&](uint32_t tensor) {
      if (slot < 2) features.norms[slot++] = norms[tensor];
    });
  }
  if (!call.results().empty() && call.results(0).has_tensor()) {
    features.norms[2] = norms[call.results(0).tensor()];
  }

  const std::string& op = call.op().name().text();
  if (call.kind() == v1::Call::KIND_MODULE) {
    features.key = absl::HashOf(call.kind(), ModuleKey(call.op()), call.gradient());
  } else if (IsOperator(call) && scope_.operators) {
    features.key = absl::HashOf(OperatorName(op).base, BareApiName(call), call.phase());
    // Backends and autocast put in copies of their own, which must not be taken for each other.
    if (ValueRoleOf(op) != ValueRole::kComputes) Mix(features.key, features.shapes);
    if (StemOf(op) == "to_copy") {
      for (const v1::Tensor& tensor : call.tensors()) Mix(features.key, tensor.dtype());
    }
  } else if (scope_.any_namespace && call.kind() != v1::Call::KIND_SAVED) {
    const std::string bare(StemOf(op));
    features.key = absl::HashOf(
        layers_ == nullptr ? bare : layers_->MapMember(ModulePath(call.module()), bare),
        call.gradient());
  } else {
    // "Aten.addmm" of "Aten.addmm.0.forward", which a folder knows only by that name.
    const std::string_view counted = name.substr(0, name.rfind('.'));
    features.key = absl::HashOf(counted.substr(0, counted.rfind('.')), call.gradient());
  }
  Mix(features.values, features.key, features.module, features.shapes, features.arguments);
  return features;
}

absl::StatusOr<bool> RecordStream::Next(Record& record) {
  record.gradients.clear();
  while (true) {
    record.call = std::make_shared<v1::Call>();
    const v1::Call& call = *record.call;
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor_.Next(*record.call));
    if (!more) return false;
    ++calls_read_;
    if (!scope_.Holds(call)) continue;
    if (call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS ||
        (call.kind() == v1::Call::KIND_SAVED && call.gradient())) {
      record.gradients.push_back(std::move(record.call));
      continue;
    }
    record.name = scope_.NameOf(call);
    record.features = FeaturesOf(call, record.name);
    return true;
  }
}

}  // namespace probe::compare
