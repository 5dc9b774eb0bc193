// Compares what a user named, in the server if it has both.
#pragma once

#include <cstdint>
#include <string>

#include "cli/connection.h"
#include "cli/problems.h"

namespace probe {

// For CompareRuns, outside the server.
inline constexpr int64_t kMostComparedTensorBytes = int64_t{16} << 30;

// Passes on the answer until `take` returns false. Unless it is empty, `stack_file` stands for the
// tested dump's stack.json.
absl::Status CompareNamed(const Endpoint& endpoint, const v1::CompareRequest& request,
                          const std::string& stack_file, Problems& problems,
                          absl::FunctionRef<bool(const v1::CompareResponse&)> take);

}  // namespace probe
