// Applies a v1::Filter.
#pragma once

#include "probe/v1/query.pb.h"

namespace probe {

bool Matches(const v1::Filter& filter, const v1::Result& result);

bool AdmitsOutcome(const v1::Filter& filter, v1::Outcome outcome);
bool AdmitsStep(const v1::Filter& filter, uint64_t step);
bool AdmitsAttempt(const v1::Filter& filter, uint32_t rank, uint32_t attempt);

// Whether the filter asks only about what all the calls of a tally have in common.
bool FitsTallies(const v1::Filter& filter);

}  // namespace probe
