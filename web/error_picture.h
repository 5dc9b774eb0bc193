// How the error of one output is spread: over sizes, and over the tensor.
#pragma once

#include <string>

#include "cli/runs/connection.h"
#include "probe/view/page_calls.pb.h"

namespace probe::ui {

// Of the expectation's output of that name, or else its first. It holds the device's tensor in
// memory, and reads the expected values a piece at a time. FailedPrecondition if the output has no
// values to compare.
absl::StatusOr<view::Picture> PictureErrors(const Connection& server, const std::string& run,
                                            const v1::Expectation& expectation,
                                            const std::string& name);

}  // namespace probe::ui
