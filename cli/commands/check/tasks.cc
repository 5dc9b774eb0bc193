#include "cli/commands/check/tasks.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/record/record.h"

namespace probe {
namespace {

Digest Signature(const CheckTask& task) {
  const v1::Call& call = task.forward->call;
  v1::Call signature;
  *signature.mutable_op()->mutable_name() = call.op().name();
  *signature.mutable_arguments() = call.arguments();
  *signature.mutable_tensors() = call.tensors();
  for (v1::Tensor& tensor : *signature.mutable_tensors()) tensor.clear_reported();
  signature.set_gradient(task.backward != nullptr);
  return DigestOf(signature.SerializeAsString());
}

}  // namespace

std::string TaskKey(const v1::Call& call) {
  return absl::StrCat(call.step(), " ", call.api().name().text(), ".", call.api().index());
}

std::string TaskPlanner::Refusal(const CheckTask& task) {
  const v1::Call& call = task.first().call;
  const auto listed = [&](const std::vector<std::string>& list) {
    return std::ranges::find(list, BareApiName(call)) != list.end();
  };
  if (listed(options_.black_list)) return "filtered: it is in black_list";
  if (!options_.white_list.empty() && !listed(options_.white_list)) {
    return "filtered: it is not in white_list";
  }
  if (call.has_collective() || call.api().name().text().starts_with("Distributed.")) {
    return "side_effects: it communicates with other ranks, so it is never run";
  }
  if (task.forward == nullptr || call.omits_arguments()) {
    return "no_data: the dump lacks the inputs of its forward call";
  }
  if (options_.distinct_only && !signatures_.insert(Signature(task)).second) {
    return "filtered: an earlier call has the same shapes, dtypes and other arguments";
  }
  return "";
}

std::vector<CheckTask> TaskPlanner::Plan(const DumpStep& step) {
  std::vector<CheckTask> tasks;
  if (step.task == "structure") return tasks;
  absl::flat_hash_map<std::string, size_t> positions;
  for (const DumpRecord& record : step.records) {
    if (record.call.kind() != v1::Call::KIND_FUNCTION || record.call.left_out()) continue;
    const auto [position, fresh] = positions.try_emplace(TaskKey(record.call), tasks.size());
    CheckTask& task = fresh ? tasks.emplace_back() : tasks[position->second];
    (record.call.gradient() ? task.backward : task.forward) = &record;
  }
  for (CheckTask& task : tasks) task.refusal = Refusal(task);
  return tasks;
}

void ListMatches::See(const CheckTask& task) {
  const std::string_view name = BareApiName(task.first().call);
  std::erase(left_.white_list, name);
  std::erase(left_.black_list, name);
}

v1::GetSummaryResponse::Lists ListMatches::Unmatched() const {
  v1::GetSummaryResponse::Lists lists;
  lists.mutable_white_list()->Assign(left_.white_list.begin(), left_.white_list.end());
  lists.mutable_black_list()->Assign(left_.black_list.begin(), left_.black_list.end());
  return lists;
}

}  // namespace probe
