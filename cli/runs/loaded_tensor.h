// A LoadedTensor holds one tensor's elements in memory. It can be read from a run, a dump, or a
// .npy or .pt file, and saved as a file.
#pragma once

#include <filesystem>
#include <string>

#include "cli/runs/records.h"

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

}  // namespace probe
