// Reads v1::Collective.ranks.
#pragma once

#include <cstdint>
#include <vector>

#include "probe/v1/record.pb.h"

namespace probe {

// The global ranks of the call's group, in the group's order. Empty if they are not all known.
std::vector<uint32_t> GroupRanks(const v1::Collective& collective);

}  // namespace probe
