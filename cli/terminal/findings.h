// Reads a run's summary for the reports: its exit status, whether its job is live, and what each
// finding suggests.
#pragma once

#include <string>

#include "cli/terminal/output.h"
#include "common/completeness/verdict_gaps.h"
#include "probe/v1/query.pb.h"

namespace probe {

using Finding = v1::GetSummaryResponse::Finding;

// By the summary's failures and its `completeness`.
Exit ExitFor(const v1::GetSummaryResponse& summary);

// Whether any rank is connected.
bool IsLive(const v1::GetSummaryResponse& summary);
// Whether every rank that is expected has come, and has said goodbye.
bool HasEnded(const v1::GetSummaryResponse& summary);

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

// When the operator last passed, if it did before it first failed; or nothing.
std::string LastPassAdvice(const Finding& finding);

// Who else gets the call wrong, and what that suggests; or nothing.
std::string BlameAdvice(const v1::Verdict& verdict);

}  // namespace probe
