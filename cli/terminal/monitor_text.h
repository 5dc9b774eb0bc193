// The monitor's series and alerts as text.
#pragma once

#include <string>

#include "probe/v1/monitor.pb.h"

namespace probe {

// "3.mlp.weight", with its stages and micro step where it has any: "0.bias [stage 1, micro 2]".
std::string SeriesText(const v1::Series& series);
// "3", or "3:1" for a later attempt.
std::string RankText(uint32_t rank, uint32_t attempt);
// "step 6, rank 2: unreduced gradient of 3.mlp.weight".
std::string PlaceText(uint64_t step, uint32_t rank, uint32_t attempt, const v1::Series& series);
// "norm 4,100, against 0.25".
std::string AlertFigures(const v1::RaisedAlert& alert);

}  // namespace probe
