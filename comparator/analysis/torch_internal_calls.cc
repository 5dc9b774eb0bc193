#include "comparator/analysis/torch_internal_calls.h"

#include "absl/strings/match.h"
#include "comparator/rules/profile.h"

namespace probe {
namespace {

Purpose PurposeOf(const std::vector<v1::Frame>& stack) {
  bool objects = false, pickles = false, checkpoint = false;
  for (const v1::Frame& frame : stack) {
    const std::string_view file = frame.file().text(), function = frame.function().text();
    if (file.ends_with("torch/distributed/pipelining/stage.py")) {
      if (IsOneOf(function, {"_forward_metadata_inference", "_backward_metadata_inference",
                             "_shape_inference"})) {
        return Purpose::kRehearsal;
      }
    } else if (file.ends_with("torch/distributed/distributed_c10d.py")) {
      objects |= function.ends_with("gather_object") || function.ends_with("_object_list");
      pickles |= function == "_object_to_tensor" && &frame == stack.data();
    } else {
      checkpoint |= absl::StrContains(file, "torch/distributed/checkpoint/");
    }
  }
  if (!objects) return Purpose::kWork;
  return pickles && !checkpoint ? Purpose::kPickling : Purpose::kCarrying;
}

}  // namespace

Purpose TorchInternalCalls::Of(const v1::Call& call) {
  // Some operators have no stack: those by which Gloo copies a collective's results into place, and
  // the one by which Python reads a tensor as an index. They go with the call before them.
  if (call.frame() == 0 && latest_frame_ != 0 &&
      (ValueRoleOf(call) != ValueRole::kComputes ||
       call.op().name().text() == "aten::_local_scalar_dense")) {
    v1::Call latest;
    latest.set_frame(latest_frame_);
    return Of(latest);
  }
  if (const auto known = by_frame_.find(call.frame()); known != by_frame_.end()) {
    return known->second;
  }
  const absl::StatusOr<std::vector<v1::Frame>> stack = cursor_.Stack(call);
  const Purpose purpose = stack.ok() ? PurposeOf(*stack) : Purpose::kWork;
  // A folder's calls have stacks, but no numbers for them.
  if (call.frame() != 0) by_frame_[call.frame()] = purpose;
  return purpose;
}

}  // namespace probe
