// The files in which task grad_probe keeps the signs of one gradient. docs/gradients.md specifies
// them.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "probe/v1/record.pb.h"

namespace probe {

// msprobe's: bools in the gradient's shape, true where it is above zero.
inline constexpr std::string_view kBoolSignsSuffix = ".npy";
// probe's own: one or two rows of bits.
inline constexpr std::string_view kPackedSignsSuffix = ".signs-v1.npy";

// A file's name, less its suffix, for a parameter's name as a summary shows it. An everyday name
// stays as it is, and no two names get the same.
std::string ParameterStem(std::string_view shown);

// Writes bools as msprobe's file and bytes as probe's, and removes an older file of the other kind.
absl::Status WriteSigns(const std::filesystem::path& folder, std::string_view parameter,
                        v1::DType dtype, std::span<const int64_t> shape, std::string_view elements);

}  // namespace probe
