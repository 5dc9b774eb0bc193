// What a call's record adds to the verdict of its replay.
#pragma once

#include "probe/v1/verdict.pb.h"

namespace probe {

// Says whose doing the non-finite values in the call's results are, if it was replayed.
void AttributeOverflow(const v1::Call& call, v1::Verdict& verdict);

// The details of the causes with these names.
inline constexpr std::string_view kRecomputedFromOtherInputs =
    "a weight, a buffer or a Python value has changed since then, so the gradients are those of "
    "another function";
inline constexpr std::string_view kSavedTensorChanged =
    "something wrote to it and did not tell autograd, such as a Triton kernel or an assignment "
    "through .data";

// Makes the call's alteration the finding, unless the verdict has one that is as bad.
void ReportAlteration(const v1::Call& call, const v1::Policy& policy, v1::Verdict& verdict);

// Likewise for the way in which a recomputed call differs from its original. `random` says that the
// call draws random numbers.
void ReportRecomputation(const v1::Call& call, bool random, const v1::Policy& policy,
                         v1::Verdict& verdict);

// If the job and the bench have different releases of torch, names both: with the reference, and in
// the reason of a finding or of a skip that the difference may explain.
void NoteReleases(std::string_view of_job, std::string_view of_bench, v1::Verdict& verdict);

}  // namespace probe
