#include "common/record/record_names.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/record/across_ranks.h"
#include "common/record/record.h"

namespace probe {
namespace {

bool IsOperator(const v1::Call& call) {
  return call.kind() == v1::Call::KIND_OPERATOR || call.kind() == v1::Call::KIND_NESTED_OPERATOR;
}

std::string OperatorRecordName(const v1::Label& op) {
  const OperatorName name(op.name().text());
  const std::string_view prefix = name.space == "aten" || name.space.empty() ? "Aten"
                                  : name.space == "c10d"                     ? "C10d"
                                                                             : name.space;
  return absl::StrCat(prefix, ".", name.base, ".", op.index(), ".forward");
}

// Takes ".<number>" off the end.
bool ConsumeIndex(std::string_view& name, uint32_t& index) {
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos || !absl::SimpleAtoi(name.substr(dot + 1), &index))
    return false;
  name = name.substr(0, dot);
  return true;
}

bool ConsumeDirection(std::string_view& name, v1::Call& call) {
  call.set_gradient(absl::ConsumeSuffix(&name, ".backward"));
  return call.gradient() || absl::ConsumeSuffix(&name, ".forward");
}

}  // namespace

bool InDumpAt(std::string_view level, const v1::Call& call) {
  if ((call.left_out() && level == "L1") || IsJudgedAcrossRanks(call)) return false;
  const bool apis = level == "L1" || level == "mix";
  switch (call.kind()) {
    case v1::Call::KIND_FUNCTION:
    case v1::Call::KIND_MODULE:
    case v1::Call::KIND_PARAMETER_GRADIENTS:
    case v1::Call::KIND_SAVED:
      return true;
    case v1::Call::KIND_API:
      return apis || level == "L2";
    case v1::Call::KIND_OPERATOR:
      return level == "L2" || (apis && call.has_collective() &&
                               !call.api().name().text().starts_with("Distributed."));
    case v1::Call::KIND_NESTED_OPERATOR:
      return level == "L2";
    default:
      return false;
  }
}

std::string RecordName(const v1::Call& call) {
  return IsOperator(call) ? OperatorRecordName(call.op()) : CallName(call);
}

std::string ParentName(const v1::Call& call, std::string_view level) {
  // An imported record whose parent its other fields cannot express has the whole name there.
  if (!IsOperator(call) && call.has_outer()) return call.outer().name().text();
  if (IsOperator(call) && level == "L2") {
    if (call.has_outer()) return OperatorRecordName(call.outer());
    if (call.has_api()) return ApiName(call);
  }
  if (call.has_module()) return ModuleName(call);
  if (level != "mix" || call.phase() != v1::PHASE_OPTIMIZER) return "";
  return std::string(call.clipping() ? kClippingParent : kOptimizerParent);
}

std::string FrameText(const v1::Frame& frame) {
  if (!frame.has_file()) return frame.source().text();
  return absl::StrCat("File ", frame.file().text(), ", line ", frame.line(), ", in ",
                      frame.function().text(), ", \n ", frame.source().text());
}

std::string NameInPhase(std::string_view name, v1::Phase phase) {
  if (phase != v1::PHASE_OPTIMIZER) return std::string(name);
  return absl::StrReplaceAll(absl::StripSuffix(name, ".forward"), {{".forward/", "/"}});
}

bool ParseRecordName(std::string_view name, v1::Call& call) {
  uint32_t index = 0;
  if (absl::ConsumeSuffix(&name, ".debug")) {
    if (!ConsumeIndex(name, index)) return false;
    call.set_kind(v1::Call::KIND_SAVED);
    call.set_gradient(absl::ConsumeSuffix(&name, "_grad"));
  } else if (ConsumeDirection(name, call)) {
    if (!ConsumeIndex(name, index)) return false;
    call.set_kind(v1::Call::KIND_FUNCTION);
  } else {
    if (!absl::ConsumePrefix(&name, "Module.")) return false;
    const bool numbered = ConsumeIndex(name, index);
    const bool gradients = absl::ConsumeSuffix(&name, ".parameters_grad");
    if (!gradients && !(numbered && ConsumeDirection(name, call))) return false;
    call.set_kind(gradients ? v1::Call::KIND_PARAMETER_GRADIENTS : v1::Call::KIND_MODULE);
  }
  call.mutable_op()->mutable_name()->set_text(name);
  call.mutable_op()->set_index(index);
  if (call.kind() == v1::Call::KIND_FUNCTION) *call.mutable_api() = call.op();
  const bool backward = call.gradient() || call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS;
  call.set_phase(backward ? v1::PHASE_BACKWARD : v1::PHASE_FORWARD);
  return true;
}

}  // namespace probe
