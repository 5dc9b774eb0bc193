#include "comparator/judge/program/loading.h"

#include <list>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <google/protobuf/util/json_util.h>

#include "absl/strings/str_cat.h"
#include "common/record/limits.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr size_t kRememberedPrograms = 16;

[[noreturn]] void Refuse(std::string_view why) {
  throw CannotJudge{v1::SKIP_UNSUPPORTED, absl::StrCat("its graph cannot be run: ", why)};
}

void Validate(const v1::Program& program) {
  uint64_t values = program.inputs();
  for (const v1::Program::Node& node : program.nodes()) values += node.results_size();
  if (const uint64_t most = std::max<uint64_t>(values, program.nodes_size());
      most > kMaxProgramValues) {
    Refuse(OverLimit(most, "values", kMaxProgramValues).message());
  }
  std::vector<bool> defined(values);
  std::fill_n(defined.begin(), program.inputs(), true);
  const auto use = [&](uint32_t value) {
    if (value >= values || !defined[value]) Refuse("it uses a value before it is defined");
  };
  for (const v1::Program::Node& node : program.nodes()) {
    for (const v1::Argument& argument : node.arguments()) ForEachTensor(argument.value(), use);
    std::ranges::for_each(node.written(), use);
    for (const v1::Program::Node::Result& result : node.results()) {
      if (result.value() >= values || defined[result.value()]) Refuse("its values are misnumbered");
      defined[result.value()] = true;
    }
  }
  for (const v1::Value& output : program.outputs()) ForEachTensor(output, use);
  for (const uint32_t input : program.written_inputs()) {
    if (input >= program.inputs()) Refuse("it writes an input that it does not have");
  }
}

std::shared_ptr<const v1::Program> Parse(std::string_view json) {
  auto program = std::make_shared<v1::Program>();
  const absl::Status parsed = google::protobuf::util::JsonStringToMessage(json, program.get());
  if (!parsed.ok()) Refuse(parsed.message());
  Validate(*program);
  return program;
}

std::shared_ptr<const v1::Program> ProgramAt(uint32_t position, const Recording& recording) {
  const v1::Content& content = recording.call().tensors(static_cast<int>(position)).content();
  if (content.size_bytes() > kMaxProgramBytes) {
    Refuse(OverLimit(content.size_bytes(), "bytes", kMaxProgramBytes).message());
  }
  using Entry = std::pair<std::string, std::shared_ptr<const v1::Program>>;
  static std::mutex mutex;
  static auto* const latest = new std::list<Entry>;
  // The bytes themselves are the key, since one job could give another's digests.
  const at::Tensor& bytes = recording.bytes(position);
  const std::string_view json(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
  const std::lock_guard lock(mutex);
  if (const auto found = std::ranges::find(*latest, json, &Entry::first); found != latest->end()) {
    latest->splice(latest->begin(), *latest, found);
  } else {
    latest->emplace_front(json, Parse(json));
    if (latest->size() > kRememberedPrograms) latest->pop_back();
  }
  return latest->front().second;
}

}  // namespace

std::shared_ptr<const v1::Program> LoadProgram(const v1::Part& part, const Recording& recording) {
  if (part.arguments().empty()) throw CannotJudge{v1::SKIP_OPAQUE, part.name().text()};
  if (!part.arguments(0).value().has_tensor()) Refuse("it is missing");
  auto program = ProgramAt(part.arguments(0).value().tensor(), recording);
  if (std::cmp_not_equal(program->inputs(), part.arguments_size() - 1) ||
      program->outputs_size() != part.results_size()) {
    Refuse("the call has other inputs or outputs than the graph");
  }
  return program;
}

}  // namespace probe
