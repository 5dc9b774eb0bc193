#include "msprobe/dump/step_folder.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/record_names.h"

namespace probe {

std::filesystem::path StepPath(const DumpWriter::Options& options, uint64_t step) {
  return options.root / absl::StrCat("step", step) /
         (options.environment.unranked() ? "rank" : absl::StrCat("rank", options.rank));
}

StepFolder::StepFolder(const DumpWriter::Options& options, uint64_t step)
    : options_(options),
      step_(step),
      path_(StepPath(options, step)),
      tensors_(path_ / kTensorFolder) {}

absl::StatusOr<const std::string*> StepFolder::StackText(uint32_t frame) {
  if (frame == 0 || !options_.read_stack) return nullptr;
  const std::string*& known = stack_of_frame_[frame];
  if (known != nullptr) return known;
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Frame> frames, options_.read_stack(frame));
  JsonText out(2);
  out.Open('[');
  for (const v1::Frame& line : frames) {
    if (!line.source().text().empty()) out.String(FrameText(line));
  }
  out.Close(']');
  return known = &*stacks_.insert(out.Take()).first;
}

absl::Status StepFolder::Add(const v1::Call& call, ChunkSource chunks) {
  const std::string name = RecordName(call);
  const std::string& level = options_.environment.level();
  const bool has_values = !call.left_out() && options_.environment.task() != "structure";
  const bool saved = call.kind() == v1::Call::KIND_SAVED;
  const bool merges = saved || call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS;
  if (merges && !has_values) return absl::OkStatus();

  Record& record = records_[name];
  LeafWriter leaves(call, name, tensors_, chunks);
  changed_ = true;
  record.first_sequence = std::min(record.first_sequence, call.sequence());
  if (merges) {
    if (record.merged == nullptr) record.merged = std::make_unique<MergedRecord>();
    record.saved = saved;
    record.merged->Add(call, leaves);
    return leaves.status();
  }
  if (call.sequence() < record.last_sequence) return absl::OkStatus();
  record.last_sequence = call.sequence();
  if (level != "L1") record.parent = ParentName(call, level);
  if (call.left_out()) return absl::OkStatus();
  if (!call.gradient()) {
    ABSL_ASSIGN_OR_RETURN(record.stack, StackText(call.frame()));
  }
  if (has_values) record.text = RecordText(call, leaves);
  if (!leaves.status().ok()) record.text.clear();
  return leaves.status();
}

void StepFolder::Add(const v1::Gap& gap) {
  gaps_[gap.reason()] += gap.calls() + gap.records();
  changed_ = true;
}

std::string StepFolder::DataFile(const Ordered& records, bool saved) const {
  JsonText out;
  out.Open('{');
  out.Key("task").String(options_.environment.task());
  out.Key("level").String(options_.environment.level());
  out.Key("framework").String("pytorch");
  out.Key("dump_data_dir");
  tensors_.exists() ? out.String(tensors_.path().string()) : out.Null();
  out.Key("data").Open('{');
  for (const auto* entry : records) {
    const auto& [name, record] = *entry;
    if (record.saved != saved) continue;
    if (record.merged != nullptr) {
      out.Key(name).Raw(record.merged->Text());
    } else if (!record.text.empty()) {
      out.Key(name).Raw(record.text);
    }
  }
  out.Close('}');
  if (!gaps_.empty()) {
    out.Key("gaps").Open('{');
    for (const auto& [reason, calls] : gaps_) out.Key(Word(reason)).Integer(calls);
    out.Close('}');
  }
  out.Close('}');
  return out.Take();
}

std::string StepFolder::StackFile(const Ordered& records) {
  std::vector<const std::string*> stacks;
  absl::flat_hash_map<const std::string*, std::vector<std::string_view>> users;
  for (const auto* entry : records) {
    const auto& [name, record] = *entry;
    if (record.stack == nullptr) continue;
    if (!users.contains(record.stack)) stacks.push_back(record.stack);
    users[record.stack].push_back(name);
  }
  JsonText out;
  out.Open('{');
  for (int number = 0; const std::string* stack : stacks) {
    out.Key(absl::StrCat(number++)).Open('[');
    out.Open('[');
    for (const std::string_view name : users[stack]) out.String(name);
    out.Close(']');
    out.Raw(*stack);
    out.Close(']');
  }
  out.Close('}');
  return out.Take();
}

std::string StepFolder::ConstructFile(const Ordered& records) {
  absl::flat_hash_set<std::string_view> unlisted_phases = {kOptimizerParent, kClippingParent};
  JsonText out;
  out.Open('{');
  for (const auto* entry : records) {
    const auto& [name, record] = *entry;
    if (!record.parent) continue;
    if (unlisted_phases.erase(*record.parent) > 0) out.Key(*record.parent).Null();
    out.Key(name);
    record.parent->empty() ? out.Null() : out.String(*record.parent);
  }
  out.Close('}');
  return out.Take();
}

absl::Status StepFolder::Flush() {
  if (!changed_) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(MakeFolder(path_));
  if (options_.environment.task() == "tensor") ABSL_RETURN_IF_ERROR(tensors_.Create());
  Ordered records;
  for (const auto& entry : records_) records.push_back(&entry);
  std::ranges::sort(records, {}, [](const auto* entry) { return entry->second.first_sequence; });
  const auto saved = [](const auto* entry) { return entry->second.saved; };
  const bool debug = options_.environment.level() == "debug";
  if (debug || std::ranges::any_of(records, saved)) {
    ABSL_RETURN_IF_ERROR(WriteFile(path_ / "debug.json", DataFile(records, /*saved=*/true)));
  }
  if (!debug || !std::ranges::all_of(records, saved)) {
    ABSL_RETURN_IF_ERROR(WriteFile(path_ / "dump.json", DataFile(records, /*saved=*/false)));
    ABSL_RETURN_IF_ERROR(WriteFile(path_ / "stack.json", StackFile(records)));
    ABSL_RETURN_IF_ERROR(WriteFile(path_ / "construct.json", ConstructFile(records)));
  }
  changed_ = false;
  return absl::OkStatus();
}

}  // namespace probe
