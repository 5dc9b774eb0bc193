// Reading and checking a v1::Call.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/operators/operator_name.h"
#include "probe/v1/record.pb.h"

namespace probe {

// The one version of the upload protocol that this release speaks. See docs/protocol.md.
inline constexpr uint32_t kProtocolVersion = 3;
inline constexpr int kMaxValueDepth = 16;

// Tells the user that a client and a server speak different versions, and which one to upgrade.
std::string ProtocolMismatch(uint32_t client, uint32_t server);

// InvalidArgument unless every position is in range and every tensor's layout fits its bytes.
absl::Status ValidateCall(const v1::Call& call);

// Whether the call is of a kind that is replayed, as against one that only describes the run.
bool GetsVerdict(const v1::Call& call);

// False for the records that only hold figures or tensors, such as the monitor's and those of
// state, and for those of across_ranks.h.
bool IsCall(const v1::Call& record);

// InvalidArgument, saying what is wrong, unless `name` may name a run.
absl::Status ValidateRunName(std::string_view name);

// Visits each name that is set.
void ForEachName(v1::Call& call, absl::FunctionRef<void(v1::Name&)> visit);
void ForEachName(v1::Frame& frame, absl::FunctionRef<void(v1::Name&)> visit);

// The call's first part of that kind, or with `earlier` that of its forward call. Null if none.
const v1::Part* FindPart(const v1::Call& call, v1::Part::Kind kind, bool earlier = false);

// Visits the position of each tensor in `value`, in order.
void ForEachTensor(const v1::Value& value, absl::FunctionRef<void(uint32_t)> visit);

// The rest needs the names' text.

// See v1::Filter.ops for the forms of `pattern`.
bool OperatorMatches(std::string_view pattern, std::string_view op);

// msprobe's names: "Functional.linear.0.forward", "Module.head.Linear.forward.0"; empty for none.
std::string ApiName(const v1::Call& call);
std::string ModuleName(const v1::Call& call);
// "linear".
std::string_view BareApiName(const v1::Call& call);
// "Functional.linear.0.forward/addmm.0", or "Aten.addmm.0" outside any API. A call that is no
// operator has msprobe's name: "Module.head.Linear.parameters_grad", "logits_grad.0.debug".
std::string CallName(const v1::Call& call);

// What the user calls the tensor: "head.weight", "the gradient of head.weight", or "the optimizer's
// exp_avg of head.weight". Empty if it has no name.
std::string UserName(const v1::Tensor& tensor);

// That name, or else the dtype and the shape.
std::string NameOrShape(const v1::Tensor& tensor);

// "float32[4, 8]".
std::string DescribeTensor(v1::DType dtype, std::span<const int64_t> shape);

}  // namespace probe
