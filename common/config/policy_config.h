// The "verdicts" list of a config file, which the server and `probe recheck` both read.
#pragma once

#include "common/config/config_file.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

// Problems are kept in `top`, for its Finish.
v1::Policy ReadPolicy(ConfigObject& top);

// "probe", or one of msprobe's standards.
std::optional<v1::Standard> StandardNamed(const std::string& word);
std::string StandardWords();

}  // namespace probe
