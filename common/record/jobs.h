// The names of jobs. A run's name may be used by many launches of a training program. Each launch
// is a job, and is stored apart from the others. "first-try" means the latest job of that run, and
// "first-try@3fa2c1d0" one particular job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "probe/v1/record.pb.h"

namespace probe {

// The job of every upload that names no launch, such as an imported dump.
inline constexpr std::string_view kUnlaunchedJob = "0";

// Eight hexadecimal digits, or kUnlaunchedJob. `repeat` counts the earlier jobs with the same key.
std::string JobId(const v1::Launch& launch, uint32_t repeat = 0);

// "first-try@3fa2c1d0".
std::string JobName(std::string_view run, std::string_view id);

struct JobNameParts {
  std::string_view run;
  std::string_view id;
};
// Nothing unless `name` has the form of a job's name. A run's own name may have that form too.
std::optional<JobNameParts> SplitJobName(std::string_view name);

// The name of the job that a process belongs to, or its run's if only a store can tell the job.
std::string NameForLaunch(const std::string& run, const v1::Launch& launch);

// Whether both describe one process, which may have made several attempts.
bool SameProcess(const v1::Environment& a, const v1::Environment& b);

// Accepts the name of a run or of a job.
absl::Status ValidateRunOrJobName(std::string_view name);

// "2027-01-02 18:14:09 UTC", in the local time zone.
std::string StartTimeText(int64_t unix_micros);

}  // namespace probe
