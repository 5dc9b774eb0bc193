// The table and the pictures of one rank's similarities.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "msprobe/gradients/similarity.h"

namespace probe {

// Writes similarities.csv, and makes the folder if need be.
absl::Status WriteSimilarities(const gradients::Similarities& similarities,
                               const std::filesystem::path& folder);

// Gathers what is to be drawn, since starting matplotlib takes longer than a picture does.
class Pictures {
 public:
  // Without `all`, only a few parameters get a picture of their own: those with findings, and then
  // the least similar.
  void Add(const gradients::Similarities& similarities, const std::filesystem::path& folder,
           bool all);
  // Runs plots.py. The error says how it ended.
  absl::Status Draw(const std::string& python, const std::filesystem::path& scratch) const;

 private:
  nlohmann::json ranks_ = nlohmann::json::array();
};

}  // namespace probe
