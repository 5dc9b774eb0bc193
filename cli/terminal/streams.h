// Writes to standard output and standard error. It adds colour where that is wanted, keeps one
// progress line up to date, and notices when the reader of a pipe has gone.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace probe {

// Every function is thread-safe, and writes its text as it is.

// Ends the process, quietly and by SIGPIPE, if the reader has gone.
void WriteOutputLine(std::string_view line);
void WriteErrorLine(std::string_view line);

// An error if any of standard output could not be written, as on a full disk.
absl::Status FlushOutput();

// Whether that stream is a terminal that can colour and rewrite its lines.
bool IsTerminal(int descriptor);
// Standard output is one, and NO_COLOR is unset or empty.
bool WantsColour();

// Shows `line` on standard error, which must be a terminal, until anything else is written. An
// empty one takes it away.
void ShowPassingLine(std::string_view line);

}  // namespace probe
