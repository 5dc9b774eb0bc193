// Interns the Python stack. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace probe::capture {

// A file is a library's if its path begins with one of `folders`, unless it is in a site-packages
// folder below that one. Reports point past such frames.
void SetLibraryFolders(std::vector<std::string> folders);

// The id of the calling thread's innermost frame, or 0. Runs no Python code, and allocates only for
// a stack that it has not seen.
uint32_t CurrentFrame();

}  // namespace probe::capture
