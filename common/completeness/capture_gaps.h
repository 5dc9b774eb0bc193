// What is missing from a job's records, whatever question is put to them: lost calls, unseen
// kernels, ranks and steps that never came, and ranks that were cut off.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/completeness/completeness.h"
#include "common/record/spans.h"
#include "probe/v1/query.pb.h"

namespace probe {

using Attempts = google::protobuf::RepeatedPtrField<v1::Attempt>;

// Beyond this many gaps, a store adds an attempt's later gaps to its latest one of the same reason.
inline constexpr int kMostGapsOfAnAttempt = 1000;

// Those of the attempt's gaps that may lie in the steps that `filter` chooses.
std::vector<v1::Gap> GapsInSteps(const v1::Attempt& attempt, const v1::Filter& filter);

// `attempts` and their gaps are the ones that `filter` chooses. What the config or the filter
// leaves out is no gap, and neither is what a rank that is still connected has yet to do.
v1::Completeness CaptureGaps(const Attempts& attempts, const v1::Filter& filter);

// Two parts of CaptureGaps, for the questions that need no more.
void AddLosses(const Attempts& attempts, v1::Completeness& out);
void AddCutOffRanks(const Attempts& attempts, const v1::Filter& filter, v1::Completeness& out);

// Each range of the filter's steps that holds none of the `present` ones, as "--step 7-9". Steps
// that a connected rank may yet run are not among them.
std::vector<std::string> UnmatchedSteps(const v1::Filter& filter, const Spans& present,
                                        const Attempts& attempts);

// `entries` are like "--op glu".
void AddUnmatchedFilters(const std::vector<std::string>& entries, v1::Completeness& out);

// Whether every attempt has the task overflow_check, which sends nothing of a sound job.
bool ChecksOverflow(const Attempts& attempts);

}  // namespace probe
