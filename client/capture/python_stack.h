// Interns the Python stack. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/capture/scope.h"

namespace probe::capture {

// A file is a library's if its path begins with one of `folders`, unless it is in a site-packages
// folder below that one. Reports point past such frames.
void SetLibraryFolders(std::vector<std::string> folders);

// The calling thread's innermost frame; its id is 0 if there is none. The stack is walked only as
// far as `known`. Runs no Python code, and allocates only for a stack that it has not seen.
Anchor CurrentFrame(Anchor known);

}  // namespace probe::capture
