#include "cli/flags/command_line.h"

namespace probe {

void AddStoreCommands(CommandLine& /*line*/) {}

}  // namespace probe
