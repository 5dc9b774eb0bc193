#include "cli/flags/command_line.h"

namespace probe {

void AddComparisonCommands(CommandLine& /*line*/) {}

}  // namespace probe
