// A tensor in memory, from wherever a user has it, and on its way to a file.
#pragma once

#include <filesystem>
#include <string>

#include <nlohmann/json.hpp>

#include "cli/inspect/commands.h"

namespace probe {

struct LoadedTensor {
  std::string name;
  v1::Tensor tensor;     // Contiguous, and with statistics.
  std::string elements;  // In row-major order.

  // How many numbers it has; a complex element is two.
  int64_t numbers() const;
  double Number(int64_t index) const;
  // With every digit that it has.
  std::string Text(int64_t index) const;
  // "[2, 0]", of a number.
  std::string Coordinates(int64_t index) const;
};

bool IsTensorFile(const std::filesystem::path& path);
absl::StatusOr<LoadedTensor> LoadTensorFile(const std::filesystem::path& path);
// Of several tensors with the name, takes that of the first rank and step.
absl::StatusOr<LoadedTensor> LoadTensor(const Endpoint& endpoint, const TensorChoice& choice);

// The path's extension chooses the format: .npy, .pt or .txt.
absl::Status SaveTensor(const LoadedTensor& loaded, const std::filesystem::path& path);

// Its dtype, its shape and its statistics, as a dump gives them: in words, and as fields.
std::string SummaryText(const v1::Tensor& tensor);
nlohmann::ordered_json SummaryJson(const v1::Tensor& tensor);

}  // namespace probe
