#include "cli/runs/records.h"

#include "absl/status/status_macros.h"
#include "cli/terminal/progress.h"
#include "common/record/record.h"

namespace probe {
namespace {

void AddTensors(const std::string& name, const v1::Value& value, std::vector<NamedTensor>& out) {
  if (value.has_tensor()) out.push_back({name, value.tensor()});
  for (int i = 0; const v1::Value& item : value.list().items()) {
    AddTensors(absl::StrCat(name, ".", i++), item, out);
  }
  for (const auto* fields : {&value.dict(), &value.named_tuple(), &value.described()}) {
    for (const v1::Argument& field : fields->items()) {
      AddTensors(absl::StrCat(name, ".", field.name().text()), field.value(), out);
    }
  }
}

}  // namespace

std::vector<NamedTensor> TensorsOf(const v1::Call& call) {
  const std::string record = CallName(call);
  const bool is_operator =
      call.kind() <= v1::Call::KIND_OPERATOR || call.kind() == v1::Call::KIND_NESTED_OPERATOR;
  std::vector<NamedTensor> tensors;
  for (int i = 0; const v1::Argument& argument : call.arguments()) {
    AddTensors(argument.has_name() ? absl::StrCat(record, is_operator ? ".input." : ".kwargs.",
                                                  argument.name().text())
                                   : absl::StrCat(record, ".input.", i++),
               argument.value(), tensors);
  }
  const bool gradients = call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS;
  for (const v1::Argument& parameter : call.parameters()) {
    AddTensors(absl::StrCat(record, gradients ? "." : ".parameters.", parameter.name().text()),
               parameter.value(), tensors);
  }
  for (int i = 0; const v1::Value& result : call.results()) {
    AddTensors(call.kind() == v1::Call::KIND_SAVED ? record
               : result.has_named_tuple() && call.results_size() == 1
                   ? record + ".output"
                   : absl::StrCat(record, ".output.", i++),
               result, tensors);
  }
  for (int i = 0; const v1::Write& write : call.writes()) {
    if (std::ranges::count(tensors, write.after(), &NamedTensor::position) > 0) continue;
    tensors.push_back({absl::StrCat(record, ".written.", i++), write.after()});
  }
  return tensors;
}

absl::Status ForEachRecord(const Endpoint& endpoint, const TensorChoice& choice, Problems& problems,
                           RecordVisitor visit) {
  const Progress progress("reading the records of " + choice.source);
  const size_t id_size = std::min(choice.name.find('.'), choice.name.size());
  const std::optional<v1::CallId> id = ParseId(choice.name.substr(0, id_size));
  ABSL_ASSIGN_OR_RETURN(const Subject subject, Subjects(endpoint).Find(choice.source));
  ABSL_ASSIGN_OR_RETURN(const auto source,
                        id ? subject.OpenRecord(*id, choice.filter, std::ref(problems))
                           : subject.Open(choice.filter, std::ref(problems)));
  v1::Call call;
  for (const SourceAttempt& attempt : source->attempts()) {
    if (id && (attempt.rank != id->rank() || attempt.attempt != id->attempt())) continue;
    for (const uint64_t step : attempt.steps) {
      ABSL_ASSIGN_OR_RETURN(const auto cursor, source->Open(attempt, step));
      while (true) {
        ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
        if (!more) break;
        if (id && call.sequence() != id->sequence()) continue;
        ABSL_ASSIGN_OR_RETURN(
            const bool wanted,
            visit(attempt, *cursor, call,
                  id ? CallName(call) + choice.name.substr(id_size) : choice.name));
        if (!wanted || id) return absl::OkStatus();
      }
    }
  }
  if (!id) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(choice.source, " has no call ", IdText(*id)));
}

}  // namespace probe
