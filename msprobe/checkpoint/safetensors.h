// Reads files in the safetensors format.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "comparator/analysis/compare/checkpoints/checkpoint.h"
#include "msprobe/checkpoint/mapped_file.h"

namespace probe {

// Whether the bytes begin as such a file does.
bool BeginsAsSafetensors(std::string_view bytes);

// Adds the tensors of all the files. A name may be in several only if they say which chunk of it
// they hold, as those of torch's HuggingFaceStorageWriter do. Errors name the file.
absl::Status AddSafetensors(const std::vector<std::shared_ptr<const MappedFile>>& files,
                            Checkpoint& checkpoint);

}  // namespace probe
