// Values that may differ between two sound runs, and so say nothing.
#pragma once

#include "comparator/analysis/compare/leaves.h"

namespace probe::compare {

// Whether the call talks to other ranks.
bool Communicates(const v1::Call& call);

// An input whose values the call does not look at, such as the tensor that copy_ overwrites.
bool IsUnread(const Leaf& input);
// An input that the call only takes a view of, or writes a part of. It may be a buffer that is not
// filled yet, since a dump has no record of `new_empty` or `copy_`.
bool MayBeUnfilledBuffer(const Leaf& input);
// An input of a collective that may be the buffer which it fills.
bool MayBeReceiveBuffer(const Leaf& input);
// A result that nothing has written, or that is the backend's own business.
bool IsUnspecified(const Leaf& output);
// A value that says where or in what type a call runs: a device, a dtype, an address.
bool IsPlacement(const Leaf& leaf);

// The backward record of an API that returns its input when it has nothing to do. It then shows the
// gradients of whichever call made that, which need not be the same in runs of different dtypes.
bool MayShowAnothersGradient(const v1::Call& call);

// Whether an input is a DTensor. The record shows only this rank's shard, without its placement,
// and the call may fetch other ranks' values.
bool TakesDTensor(const v1::Call& call);

// Whether the argument is one that the API takes as a weight or a bias.
bool IsWeightArgument(const Leaf& input);

}  // namespace probe::compare
