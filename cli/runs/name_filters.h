// Finds what a user means by a name in a filter, when the run has nothing of exactly that name.
//
// An item that chooses anything as it is written is never changed, so `--op gelu` does not take
// gelu_backward from a run that has gelu. Nor is one changed whose other reading chooses nothing.
// Nothing is said of such an item here, because the answer's own Completeness then names it.
#pragma once

#include <string>
#include <vector>

#include "cli/runs/connection.h"
#include "probe/v1/monitor.pb.h"

namespace probe {

// Each changes `filter` in place, and returns a sentence for the user about each change.

// Puts "~" before such an operator or module, so that "layer_norm" finds aten::native_layer_norm
// and "Tokens" the module "tokens". An operator that is given with its namespace stays exact.
absl::StatusOr<std::vector<std::string>> ResolveNames(const Connection& server,
                                                      const std::string& run, v1::Filter& filter);

// Shortens such a name as the monitor's `squash_name` does, so that "blocks.0.norm1" finds the
// series "norm1.weight". The filter is then limited to series whose names begin with the short
// name, since "blocks.1.norm1.weight" belongs to another layer.
using ListSeries =
    absl::FunctionRef<absl::StatusOr<std::vector<v1::Series>>(const v1::MonitorFilter&)>;
absl::StatusOr<std::vector<std::string>> ResolveNames(ListSeries list, v1::MonitorFilter& filter);

// For a command: the same, with the sentences on standard error. A failure leaves the filter as it
// is, since the command's own question then meets that failure, or waits for the run to begin.
void ResolveNamesAloud(const Connection& server, const std::string& run, v1::Filter& filter);
void ResolveNamesAloud(const Connection& server, const std::string& run, v1::MonitorFilter& filter);

}  // namespace probe
