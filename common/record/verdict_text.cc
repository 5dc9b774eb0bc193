#include "common/record/verdict_text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/text.h"

namespace probe {

std::string Spaced(std::string word) {
  std::ranges::replace(word, '_', ' ');
  return absl::StrReplaceAll(word, {{"nan ", "NaN "}});
}

std::string CauseText(const v1::Verdict& verdict) {
  return absl::StrCat(Spaced(Word(verdict.cause())), verdict.cause_detail().empty() ? "" : ": ",
                      verdict.cause_detail());
}

std::string StageText(const v1::Verdict& verdict) {
  switch (verdict.stage()) {
    case v1::STAGE_INDUCTOR:
      return absl::StrCat(
          "The generated code does not compute the graph that Inductor was given, so the fault is "
          "in Inductor's passes, lowerings or code generation, or in the device.",
          verdict.kernel().empty()
              ? ""
              : absl::StrCat(" The first wrong value was written by ", verdict.kernel(), "."));
    case v1::STAGE_AOT_AUTOGRAD:
      return "Inductor computed the graph that it was given, but that graph differs from Dynamo's. "
             "So the fault entered in decomposition, functionalisation, the specialisation of "
             "scalars, a pass over the joint graph or partitioning, or is in a custom backward.";
    case v1::STAGE_AFTER_DYNAMO:
      return "The compiled code does not compute Dynamo's graph, so the fault is in AOTAutograd or "
             "in Inductor.";
    case v1::STAGE_DYNAMO:
      return "The compiled function differs from the Python one. Unless one of its graphs fails "
             "too, the fault is in Dynamo's tracing.";
    default:
      return "";
  }
}

std::string ModuleOfFinding(std::string_view of_call, const v1::Verdict& verdict) {
  if (verdict.module().empty()) return std::string(of_call);
  // "Module.blocks.0.Block.forward.0" leaves "Module.blocks.0".
  for (int part = 0; part < 3; ++part) of_call = of_call.substr(0, of_call.rfind('.'));
  return absl::StrCat(of_call.empty() ? "Module" : of_call, ".", verdict.module());
}

}  // namespace probe
