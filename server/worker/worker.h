// The replay worker, which probe-server starts, as does a job under handler `fix`. Its flags are
// their business alone.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "comparator/judge/reference.h"

namespace probe {

// What a worker can do beyond ATen when a Python interpreter hosts it.
struct PythonHost {
  // Runs a file. Throws std::exception if that fails.
  std::function<void(const std::string& path)> run_file;
  std::function<std::optional<Kernel>(std::string_view name)> find_reference;
};

// Judges calls until the server goes away, and returns the exit status.
int RunWorker(const std::vector<std::string>& flags, const PythonHost& python);

}  // namespace probe
