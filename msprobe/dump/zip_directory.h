// Finds the entries of a zip archive that is in memory, and copies none of them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace probe {

// Its views point into the archive.
struct ZipEntry {
  // The entry's own bytes, which must pass the CRC. InvalidArgument if they are damaged, or if they
  // would be more than `most`.
  absl::StatusOr<std::string> Contents(size_t most) const;
  // InvalidArgument unless `found` is the CRC-32 that the entry should have.
  absl::Status CheckCrc(uint32_t found) const;

  std::string_view name;
  std::string_view stored;  // As they lie in the archive.
  bool deflated = false;
  uint64_t size = 0;  // Once they are inflated.
  uint32_t crc = 0;   // 0: none was taken, as torch allows.
};

// In the order of the archive's directory. InvalidArgument if the archive is cut short or damaged,
// or if an entry is encrypted, or compressed by any method but deflate.
absl::StatusOr<std::vector<ZipEntry>> ReadZipDirectory(std::string_view archive);

}  // namespace probe
