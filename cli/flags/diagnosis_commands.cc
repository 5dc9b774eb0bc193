#include "cli/flags/command_line.h"

namespace probe {

void AddDiagnosisCommands(CommandLine& /*line*/) {}

}  // namespace probe
