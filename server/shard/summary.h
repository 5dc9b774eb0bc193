// Sums up what one store has of a run: the counts of its verdicts, its findings and its gaps.
#pragma once

#include "probe/v1/peers.pb.h"
#include "server/store/presence.h"
#include "server/store/reader.h"

namespace probe {

// The attempt as readers are given it, without its counts.
v1::Attempt DescribeAttempt(const stored::Attempt& record, uint32_t run, const Presence& presence);

// Fills in what the store alone can tell, and leaves the findings unsorted. The filter's outcomes
// narrow the findings only, so that the counts still say how much was checked. The filter and the
// summary know attempts by `numbers`.
absl::StatusOr<v1::ShardSummary> Summarise(
    const StoreReader& reader, const Presence& presence, uint32_t run, const v1::Filter& filter,
    const google::protobuf::RepeatedPtrField<v1::AttemptNumbers>& numbers = {});

void CountCalls(v1::Outcome outcome, uint64_t calls, v1::Counts& counts);

}  // namespace probe
