// What a dump folder calls a call, its parent and a line of its stack.
#pragma once

#include <string>
#include <string_view>

#include "probe/v1/record.pb.h"

namespace probe {

// Parents in construct.json that are no records.
inline constexpr std::string_view kOptimizerParent = "optimizer";
inline constexpr std::string_view kClippingParent = "clip_grad";

// Whether a folder of that level has a place for the call.
bool InDumpAt(std::string_view level, const v1::Call& call);

// As CallName, but an operator is "Aten.addmm.0.forward", or "C10d.allreduce_.0.forward".
std::string RecordName(const v1::Call& call);

// A call's name for a line that also gives its phase. msprobe's names say "forward" of whatever is
// not backward, which is left out for a call of the optimizer.
std::string NameInPhase(std::string_view name, v1::Phase phase);

// The reverse of RecordName: sets the kind, the labels and the direction that follow from a name.
// Any API or operator becomes a KIND_FUNCTION. Returns false if no record has a name of that form.
bool ParseRecordName(std::string_view name, v1::Call& call);

// The call's parent in construct.json at that level; empty for none.
std::string ParentName(const v1::Call& call, std::string_view level);

// "File net.py, line 31, in forward, \n y = f(x)".
std::string FrameText(const v1::Frame& frame);

}  // namespace probe
