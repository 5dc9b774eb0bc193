// The records that mean something only together with their counterparts on other ranks.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "probe/v1/record.pb.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

// Whether the record is a dispatcher call on DTensors. Its tensors are this rank's parts, and its
// operator does not lead from those inputs to those outputs. The local calls that it ran have
// records of their own.
bool IsDTensorCall(const v1::Call& record);

// Whether the record holds windows of replicated weights, which a rank sends under a budget. It has
// four lists as arguments, with an item in each for every weight: the weight's number in the
// process, its name, the text of its Sharding, and the window.
bool IsReplicaSample(const v1::Call& record);

// Either of those. Such a record gets its verdict when the ranks are compared, and an analysis of
// what one rank computed must pass over it. This needs the text of the operator's name.
inline bool IsJudgedAcrossRanks(const v1::Call& record) {
  return IsDTensorCall(record) || IsReplicaSample(record);
}

struct SampledWeight {
  int64_t number = 0;
  std::string_view name;
  std::string_view sharding;
  uint32_t window = 0;  // A position in the record's tensors.
};

// Empty for a record that is no sample of replicas. The texts are the record's.
std::vector<SampledWeight> SampledWeights(const v1::Call& record);

// The sequence of the last record that was begun while the DTensor call ran.
uint64_t LastSequenceInside(const v1::Call& dtensor_call);

// Why the DTensor call is not meant to equal the plain operator. Empty if it is meant to.
std::string_view WhyNotPlain(const v1::Call& dtensor_call);

// The verdict of such a record when the ranks' parts cannot be put together. It is no gap: the
// local calls are judged all the same, and a rank or a call that was lost is a gap already.
v1::Verdict NotJoined(std::string_view reason);
bool IsNotJoined(const v1::Verdict& verdict);

}  // namespace probe
