// Compares the two runs or dumps that a user named. The server does the work if it has both;
// otherwise this process does.
#pragma once

#include <cstdint>
#include <string>

#include "cli/runs/connection.h"
#include "cli/terminal/problems.h"

namespace probe {

// For CompareRuns, outside the server.
inline constexpr int64_t kMostComparedTensorBytes = int64_t{16} << 30;

// Passes on the answer until `take` returns false. Unless it is empty, `stack_file` stands for the
// tested dump's stack.json.
absl::Status CompareNamed(const Endpoint& endpoint, const v1::CompareRequest& request,
                          const std::string& stack_file, Problems& problems,
                          absl::FunctionRef<bool(const v1::CompareResponse&)> take);

}  // namespace probe
