// probe._judge: the judge inside the training process. It only converts arguments.

#include <ATen/core/dispatch/Dispatcher.h>

#include "client/check/checker.h"
#include "client/check/function_verdict.h"
#include "common/config/policy_config.h"
#include "common/record/held_chunks.h"
#include "common/record/record.h"
#include "comparator/judge/isolated_torch_state.h"
#include "comparator/judge/python_references.h"

namespace probe::check {
namespace {

namespace py = pybind11;
using namespace py::literals;

void Require(const absl::Status& status) {
  if (!status.ok()) throw py::value_error(Printable(status.message()));
}

// From {"verdicts": [...]}, with the warnings about it.
std::pair<v1::Policy, std::vector<std::string>> PolicyOf(const std::string& json) {
  absl::StatusOr<ConfigObject> object = ConfigObject::Parse(json, "arguments");
  Require(object.status());
  std::pair<v1::Policy, std::vector<std::string>> read(ReadPolicy(*object), {});
  Require(object->Finish(read.second));
  return read;
}

// Whether any operator of this process matches.
bool KnowsOperator(const std::string& pattern) {
  return std::ranges::any_of(
      c10::Dispatcher::singleton().getAllOpNames(),
      [&](const c10::OperatorName& name) { return OperatorMatches(pattern, c10::toString(name)); });
}

std::vector<at::Tensor> TensorsOf(const py::list& list) {
  std::vector<at::Tensor> tensors;
  for (const py::handle item : list) {
    if (!THPVariable_Check(item.ptr())) throw py::type_error("expected a list of tensors");
    tensors.push_back(THPVariable_Unpack(item.ptr()));
  }
  return tensors;
}

// Whether each result fails. Nothing if the call could not be judged.
std::optional<std::vector<bool>> WrongResults(const std::string& name,
                                              const py::function& reference,
                                              const py::list& operands, const py::list& results) {
  const std::vector<at::Tensor> given = TensorsOf(operands), returned = TensorsOf(results);
  const py::gil_scoped_release release;
  const v1::Verdict verdict = JudgeFunction(
      name, [&](const Arguments& arguments) { return CallReference(reference, name, arguments); },
      given, returned);
  if (std::cmp_not_equal(verdict.outputs_size(), returned.size())) return std::nullopt;
  std::vector<bool> wrong;
  for (const v1::OutputCheck& output : verdict.outputs())
    wrong.push_back(output.outcome() == v1::OUTCOME_FAIL);
  return wrong;
}

// Judges a call as a server would, from what a receiver was given for it earlier.
py::dict JudgeCall(std::string_view serialized, const py::dict& chunks) {
  v1::Call call;
  if (!call.ParseFromString(serialized)) throw py::value_error("these bytes are not a call");
  HeldChunks held;
  for (const auto& [digest, data] : chunks) {
    held[digest.cast<std::string_view>()] = data.cast<std::string_view>();
  }
  const auto read = [&](const v1::Content& from, char* to) { return AssembleFrom(held, from, to); };
  const IsolatedTorchState isolation;
  const v1::Verdict verdict = Judge(call, read, {}).verdict;
  const auto or_none = [](const std::string& text) {
    return text.empty() ? py::object(py::none()) : py::str(ValidUtf8(text));
  };
  return py::dict("op"_a = call.op().name().text(), "verdict"_a = Word(verdict.outcome()),
                  "reason"_a = ValidUtf8(verdict.reason()),
                  "skip"_a = or_none(Word(verdict.skip())),
                  "cause"_a = or_none(Word(verdict.cause())),
                  "cause_detail"_a = or_none(verdict.cause_detail()),
                  "overflow"_a = or_none(Word(verdict.overflow())),
                  "known_inaccuracy"_a = or_none(verdict.known_inaccuracy()));
}

// A checker, with the Python functions that it calls.
struct BoundChecker {
  py::function has_reference;
  py::function call_reference;
  Checker::Options options;
  GapKinds accepted;
  std::optional<Checker> checker;  // From Open.

  void AcceptGap(const std::string& word) {
    const absl::StatusOr<GapKind> kind = AcceptableGap(word);
    Require(kind.status());
    accepted.insert(*kind);
  }

  void Open(const std::optional<std::string>& root, const std::string& tag, uint32_t rank) {
    std::unique_ptr<DispatchFiles> files;
    if (root) {
      auto made = DispatchFiles::Create(*root, tag, rank);
      Require(made.status());
      files = *std::move(made);
    }
    checker.emplace(options, std::move(files));
  }

  void UseReferences(py::function has, py::function call) {
    has_reference = std::move(has);
    call_reference = std::move(call);
    options.extensions.find_reference = PythonReferences(has_reference, call_reference);
  }

  py::dict Summary() const {
    const Tally tally = checker.value().tally();
    py::list findings;
    for (const Finding& f : tally.findings()) {
      findings.append(py::dict("op"_a = f.op, "verdict"_a = Word(f.verdict.outcome()),
                               "calls"_a = f.calls, "row"_a = f.row, "name"_a = f.name,
                               "phase"_a = Word(f.phase), "module"_a = f.module,
                               "source"_a = f.source, "reason"_a = ValidUtf8(f.verdict.reason()),
                               "cause"_a = Word(f.verdict.cause())));
    }
    const v1::Completeness completeness = tally.Completeness(accepted);
    py::list gaps;
    for (const v1::Completeness::Gap& gap : completeness.gaps()) {
      gaps.append(py::dict(
          "kind"_a = Word(gap.kind()), "missing"_a = gap.missing(), "remedy"_a = gap.remedy(),
          "detail"_a = gap.detail().empty() ? py::object(py::none()) : py::str(gap.detail()),
          "accepted"_a = gap.accepted()));
    }
    const Exit status = ExitFor(tally.calls(v1::OUTCOME_FAIL) > 0, completeness);
    DispatchFiles* files = checker.value().files();
    return py::dict(
        "checked"_a = tally.calls_with_values_checked(), "failed"_a = tally.calls(v1::OUTCOME_FAIL),
        "warned"_a = tally.calls(v1::OUTCOME_WARN), "skipped"_a = tally.calls(v1::OUTCOME_SKIP),
        "unseen"_a = tally.unseen(), "findings"_a = findings,
        "report"_a = tally.Report(completeness), "status"_a = static_cast<int>(status),
        "gaps"_a = gaps, "folder"_a = py::bytes(files == nullptr ? "" : files->folder().string()),
        "problem"_a = files == nullptr ? "" : Printable(files->Flush().message()));
  }
};

}  // namespace

PYBIND11_MODULE(_judge, module) {
  py::enum_<Checker::Dump>(module, "Dump")
      .value("NONE", Checker::Dump::kNone)
      .value("ALL", Checker::Dump::kAll)
      .value("LISTED", Checker::Dump::kListed)
      .value("FAILED", Checker::Dump::kFailed);
  module.def("knows_operator", KnowsOperator);
  module.def("wrong_results", WrongResults);
  module.def("judge_call", JudgeCall);
  py::class_<BoundChecker>(module, "Checker")
      .def(py::init([](Checker::Dump dump, std::vector<std::string> listed, bool debug) {
        auto bound = std::make_unique<BoundChecker>();
        bound->options = {.dump = dump, .listed = std::move(listed), .debug = debug};
        return bound;
      }))
      .def("set_policy",
           [](BoundChecker& self, const std::string& json) {
             auto [policy, warnings] = PolicyOf(json);
             self.options.policy = std::move(policy);
             return warnings;
           })
      .def("use_references", &BoundChecker::UseReferences)
      .def("accept_gap", &BoundChecker::AcceptGap)
      .def("open", &BoundChecker::Open)
      .def("receiver",
           [](const BoundChecker& self) {
             return py::capsule(&self.checker.value().receiver(), PROBE_RECEIVER_CAPSULE);
           })
      .def("summary", &BoundChecker::Summary);
}

}  // namespace probe::check
