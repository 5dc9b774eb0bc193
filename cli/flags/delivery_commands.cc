#include "cli/flags/command_line.h"

namespace probe {

void AddDeliveryCommands(CommandLine& /*line*/) {}

}  // namespace probe
