// The values of one node of a .vis file, and the scale that its nodes are coloured on.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "comparator/analysis/compare/leaves.h"
#include "comparator/analysis/graph/marks.h"

namespace probe::vis {

using Json = nlohmann::ordered_json;

// Sets the node's "output_data" and "input_data". `compared` has the rows of a tested node, if any.
void AddSlots(const std::string& id, const std::vector<compare::Leaf>& values,
              const v1::ComparedCall& compared, v1::ComparedPlace::Mode mode, Json& node);

// From 0, which is good, to 1. Nothing if no value was compared.
std::optional<double> PrecisionIndex(const graph::Marks& marks);

// The file's "ToolTip" and "Colors".
std::string ToolTip(v1::ComparedPlace::Mode mode);
Json Colours(v1::ComparedPlace::Mode mode);

}  // namespace probe::vis
