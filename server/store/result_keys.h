// What the key of a result says, for those who pass over results without parsing them.
#pragma once

#include "server/store/keys.h"

namespace probe::keys {

struct ResultPlace {
  uint64_t step = 0;
  uint32_t rank = 0;
  uint32_t attempt = 0;
};
ResultPlace ParseResult(std::string_view key);

// The prefix of the results of one step.
std::string ResultsOfStep(uint32_t run, Severity severity, uint64_t step);

}  // namespace probe::keys
