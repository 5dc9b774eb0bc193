// Reads a run's summary.
#pragma once

#include <string>

#include "cli/output.h"
#include "probe/v1/query.pb.h"

namespace probe {

using Finding = v1::GetSummaryResponse::Finding;

uint64_t CheckedCalls(const v1::Counts& counts);
// Whether any value was checked; views have none.
bool AnyValueChecked(const v1::Counts& counts);
uint64_t StoredCalls(const v1::Counts& counts);

// A failure is something found. Otherwise, with calls pending or none checked, one cannot tell.
Exit ExitFor(const v1::Counts& counts);

// Likewise, with ranks still to be compared. Task overflow_check sends nothing of a sound run.
Exit ExitFor(const v1::GetSummaryResponse& summary);

// Whether the run's task is overflow_check, and whether it has ended with no hit.
bool ChecksOverflow(const v1::GetSummaryResponse& summary);
bool NothingOverflowed(const v1::GetSummaryResponse& summary);

// For a cause that does not blame the call's own kernel, what went wrong; else empty.
std::string_view TroubleAroundCall(v1::Cause cause);

// Empty if the summary lacks that attempt.
const v1::Attempt& AttemptOf(const v1::GetSummaryResponse& summary, uint32_t rank,
                             uint32_t attempt);
inline const v1::Environment& EnvironmentOf(const v1::GetSummaryResponse& summary, uint32_t rank,
                                            uint32_t attempt) {
  return AttemptOf(summary, rank, attempt).environment();
}

// The finding that a result belongs to, or null.
const Finding* FindingOf(const v1::GetSummaryResponse& summary, const v1::Result& result);

// Where else the same operator was checked and found right.
enum class Spread { kGeneral, kOneRank, kOneCall };
Spread SpreadOf(const Finding& finding);
std::string SpreadWord(Spread spread);
// What that suggests, or nothing.
std::string SpreadAdvice(const Finding& finding);

// Likewise of a verdict's blame.
std::string BlameAdvice(v1::Blame blame);

}  // namespace probe
