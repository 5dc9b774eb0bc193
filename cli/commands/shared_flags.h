// The flags that several commands have in common.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include <CLI/CLI.hpp>

#include "cli/runs/diagnose.h"
#include "cli/runs/find_call.h"
#include "cli/terminal/output.h"
#include "common/config/client_config.h"
#include "probe/v1/compare.pb.h"

namespace probe {

// Adds an option that takes a comma-separated list, and may be repeated.
void AddList(CLI::App& command, const std::string& flag, const std::string& help,
             const std::function<bool(const std::string&)>& take);

// Such a list of numbers and ranges.
template <typename Field>
void AddNumbers(CLI::App& command, const std::string& flag, const std::string& what, Field& field) {
  constexpr int64_t kMaxRange = 1'000'000;  // Keeps a mistyped range from filling the memory.
  AddList(
      command, flag, "Only these " + what + ", such as 0,4-6", [&field](const std::string& item) {
        const std::optional<Selection::Range> range = Selection::ParseRange(item);
        if (!range || range->last - range->first > kMaxRange ||
            std::cmp_greater(range->last, std::numeric_limits<typename Field::value_type>::max())) {
          return false;
        }
        for (int64_t i = 0; i <= range->last - range->first; ++i) field.Add(range->first + i);
        return true;
      });
}

// The required word RUN, which names a run or one of its jobs.
void AddRunName(CLI::App& command, std::string& run);
// The required words RUN and CALL, and the flags that choose among calls of the same name.
void AddCallChoice(CLI::App& command, CallChoice& choice);
// --rank, --step and --attempt.
void AddPlaceFilters(CLI::App& command, v1::Filter& filter);
// Those three, --op and --module.
void AddCallFilters(CLI::App& command, v1::Filter& filter);
void AddVerdictFilter(CLI::App& command, v1::Filter& filter);
void AddAcceptedGaps(CLI::App& command, GapKinds& kinds);
// All that `first-nan` and `ranks` have in common.
void AddDiagnosisOptions(CLI::App& command, DiagnosisOptions& options);
// The flags of `compare` and `graph` that say what is paired with what.
void AddPairingFlags(CLI::App& command, v1::CompareOptions& options,
                     std::optional<std::string>& layer_mapping);

}  // namespace probe
