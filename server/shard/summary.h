// Computes a run's summary: the counts of its verdicts, its findings and its gaps.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "absl/status/statusor.h"
#include "probe/v1/query.pb.h"
#include "server/ingest/presence.h"
#include "server/store/reader.h"

namespace probe {

// The calls of one operator that passed, warned or failed.
struct CheckedOperator {
  uint64_t calls = 0;
  std::set<uint32_t> ranks;
};

// For a store that has only part of the run.
struct SummaryPart {
  // The number by which the filter and the summary know an attempt.
  std::function<uint32_t(uint32_t rank, uint32_t attempt)> number;
  // Is given what was checked of every operator, since other parts may have findings of it.
  std::map<std::string, CheckedOperator> checked;
};

// The attempt as readers are given it, without its counts.
v1::Attempt DescribeAttempt(const stored::Attempt& record, uint32_t run, const Presence& presence);

// Worst and earliest first.
void SortFindings(v1::GetSummaryResponse& summary);

// Fills in what the store alone can tell, and so not `completeness`. The filter's outcomes narrow
// the findings only, so that the counts still say how much was checked.
absl::StatusOr<v1::GetSummaryResponse> Summarise(const StoreReader& reader,
                                                 const Presence& presence, uint32_t run,
                                                 const v1::Filter& filter,
                                                 SummaryPart* part = nullptr);

void CountCalls(v1::Outcome outcome, uint64_t calls, v1::Counts& counts);

}  // namespace probe
