// The check of a flag whose number has no upper bound.
#pragma once

#include <cmath>
#include <string>

#include <CLI/CLI.hpp>

#include "absl/strings/str_cat.h"

namespace probe {

// CLI11's own would print the whole range of a double.
inline CLI::Validator AtLeast(int least) {
  return {[least](const std::string& text) {
            double number = 0;
            return CLI::detail::lexical_cast(text, number) && std::isfinite(number) &&
                           number >= least
                       ? std::string()
                       : absl::StrCat("must be a number, ", least, " or more, not \"", text, "\"");
          },
          absl::StrCat(">=", least)};
}

}  // namespace probe
