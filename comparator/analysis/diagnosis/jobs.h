// Tells apart the jobs that share a run's name.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "comparator/analysis/run_source.h"
#include "probe/v1/diagnosis.pb.h"

namespace probe {

// The attempts that were launched together, by rank.
using Job = std::map<uint32_t, const SourceAttempt*>;

// In order of their first attempts. Attempts that do not name their job are paired in order if all
// ranks have equally many, and are otherwise each a job alone.
std::vector<Job> JobsOf(const std::vector<SourceAttempt>& attempts);

bool HasStep(const SourceAttempt& attempt, uint64_t step);
// Whether every call that the attempt made in the step, and that its filters let through, is there.
bool IsWhole(const SourceAttempt& attempt, uint64_t step);

// Without its source line, which takes a stack.
v1::CallPlace PlaceOf(const SourceAttempt& attempt, const v1::Call& call);
// "train.py:31"; empty for no stack.
std::string SourceLine(const std::vector<v1::Frame>& stack);

// "rank 3", or "ranks 0, 1, 2, 3 and 60 more".
std::string RanksText(const std::set<uint32_t>& ranks);

}  // namespace probe
