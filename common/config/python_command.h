// How probe's programs start the Python package.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

namespace probe {

// The wheel's commands set the variable to the Python that they were installed for.
inline std::string DefaultPython() {
  const char* chosen = std::getenv("PROBE_PYTHON");
  return chosen != nullptr && *chosen != '\0' ? chosen : "python3";
}

// Keeps the working folder off the path, as `python -P -m module` does from Python 3.11 on.
inline std::vector<std::string> PythonCommand(const std::string& python,
                                              const std::string& module) {
  return {python, "-c",
          "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_module('" +
              module + "', run_name='__main__', alter_sys=True)"};
}

}  // namespace probe
