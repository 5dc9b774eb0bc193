// What is missing from a job's verdicts: the calls that were stored and could not be judged, on top
// of all that is missing from its records.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "common/completeness/completeness.h"
#include "probe/v1/query.pb.h"

namespace probe {

// A note for a job of several ranks. It is no gap, since a sharded job has no replicas.
inline constexpr std::string_view kNoReplicaCompared =
    "No weight was compared with its replicas. That needs the optimizer's step to be captured "
    "on several ranks that hold the same weight.";

// The kind of gap that a skipped call is. KIND_UNSPECIFIED if the call had nothing to check, or if
// the user's own config left it out. `attempt` is the one that made the call.
GapKind GapOfSkip(const v1::Result& skipped, const v1::Attempt& attempt);

// Groups skipped calls by their reason and by the kind of gap that they are.
class SkipTally {
 public:
  using Skipped = v1::GetSummaryResponse::Skipped;

  // Counts `calls` calls that are like `skipped`.
  void Add(const v1::Result& skipped, const v1::Attempt& attempt, uint64_t calls);
  void Add(const Skipped& group);
  void CopyTo(v1::GetSummaryResponse& summary) const;

 private:
  std::map<std::pair<v1::Skip, GapKind>, Skipped> groups_;
};

// Adds the gaps among a summary's `skipped`.
void AddSkipGaps(const v1::GetSummaryResponse& summary, v1::Completeness& out);

// An entry of white_list that matches nothing is a gap. One of black_list has cost no check, and
// gets a note.
void AddUnmatchedLists(const v1::GetSummaryResponse::Lists& unmatched, v1::Completeness& out);

// "36 that only allocate memory; 2 with random results". Empty if no call was skipped.
std::string SkipsText(const v1::GetSummaryResponse& summary);

uint64_t CheckedCalls(const v1::Counts& counts);
uint64_t StoredCalls(const v1::Counts& counts);
// Whether any value was checked. A view has none.
bool AnyValueChecked(const v1::Counts& counts);

// Of a summary whose other fields are all filled in, and that was made with `filter`.
v1::Completeness CompletenessOf(const v1::GetSummaryResponse& summary, const v1::Filter& filter);

// The share of the arithmetic of the stored calls that was judged. Nothing if that is not known,
// as while calls are pending or for what an earlier release stored.
std::optional<double> JudgedShare(const v1::Counts& counts);
// The same as "99.5% of the arithmetic of the stored calls", or an empty text.
std::string JudgedText(const v1::Counts& counts);

}  // namespace probe
