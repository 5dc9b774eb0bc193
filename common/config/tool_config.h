// The sections of tasks free_benchmark and grad_probe, whose work is steered from Python.
//
// Each function checks its section, leaving errors with `section`, and returns it as a JSON object
// in which every key is present.
#pragma once

#include <string>

#include "common/config/client_config.h"
#include "common/config/config_file.h"

namespace probe {

// Also sets the filters of `config`, and `writes_nothing`. It takes over the server there, which is
// only asked for the run of "fix_from" and is sent nothing.
std::string ReadFreeBenchmark(ConfigObject section, ClientConfig& config);

std::string ReadGradProbe(ConfigObject section);

}  // namespace probe
