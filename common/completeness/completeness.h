// The one rule by which every answer of probe ends in "nothing found", "something found" or "could
// not tell", and the words for the gaps that decide it.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "probe/v1/completeness.pb.h"

namespace probe {

using GapKind = v1::Completeness::Kind;
using GapKinds = std::set<GapKind>;

// The exit status of a command.
enum class Exit : uint8_t { kNothingFound = 0, kSomethingFound = 1, kCouldNotTell = 2 };

// A finding stands whatever is missing. Without one, any gap that is not accepted means that probe
// could not tell.
Exit ExitFor(bool found, const v1::Completeness& completeness);

// Adds a gap in its place in the order of kinds. The texts are as in the proto.
void AddGap(v1::Completeness& completeness, GapKind kind, std::string_view missing,
            std::string_view remedy, std::string_view detail = "");

// Adds the gaps and notes of a part of the answer. `whose` is like "the tested run", or is empty
// if there is only one run.
void AddGapsOf(std::string_view whose, const v1::Completeness& part, v1::Completeness& whole);

// The kinds that a user may accept, as words joined by commas.
std::string AcceptableGapWords();
// InvalidArgument, listing the choices, unless `word` is one of those.
absl::StatusOr<GapKind> AcceptableGap(const std::string& word);
void AcceptGaps(const GapKinds& kinds, v1::Completeness& completeness);

// "could not tell, because rank 1 of the job's 2 never arrived. Look at its log." It names the
// first gap that is not accepted, and is empty if there is none.
std::string GapHeadline(const v1::Completeness& completeness);

// "Gap (missing_rank): rank 1 of the job's 2 never arrived. Look at its log."
std::string GapText(const v1::Completeness::Gap& gap);

// A line for each gap, and then one for each note.
std::vector<std::string> GapLines(const v1::Completeness& completeness);

// The words of the kinds that the user would have to accept. Empty if nothing needs to be accepted,
// or if accepting could not make the answer complete.
std::vector<std::string> KindsToAccept(const v1::Completeness& completeness);

}  // namespace probe
