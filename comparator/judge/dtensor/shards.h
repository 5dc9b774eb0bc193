// Judges a call on DTensors as the plain operator on the whole tensors. docs/sharded.md has the
// rule.
#pragma once

#include <span>

#include "comparator/judge/judge.h"

namespace probe {

// `shards` are the valid and resolved records of one call, from each rank of its mesh. Never
// throws.
//
// Results that differ from the plain operator's have the cause CAUSE_WRONG_SHARDING, or
// CAUSE_REPLICA_DRIFT if the call was given copies that should have agreed and did not. Whether a
// local kernel is to blame instead is for the caller to say. A whole tensor is put together only
// when the judge needs it, so a large foreach call is still judged a few items at a time.
v1::Verdict JudgeShards(std::span<const v1::Call> shards, const ContentReader& read,
                        const JudgeOptions& options);

}  // namespace probe
