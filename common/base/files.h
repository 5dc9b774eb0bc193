// Whole files in and out.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace probe {

// Errors name the path and the system's reason.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

inline constexpr int kOwnerOnly = 0600;
inline constexpr int kOwnerAndGroup = 0640;
inline constexpr int kEveryone = 0644;

// Replaces `path` in one step, so that no reader sees half of it.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view bytes,
                       int mode = kOwnerAndGroup);

// Creates the file, for owner and group, if there is none.
absl::Status AppendToFile(const std::filesystem::path& path, std::string_view bytes);

// Makes the folder, and any above it, private to owner and group. One that exists is left alone.
absl::Status MakeFolder(const std::filesystem::path& path);

// Makes a file's bytes, or a folder's entries, survive a power cut.
absl::Status SyncPath(const std::filesystem::path& path);
// MakeFolder, after which the folder survives a power cut.
absl::Status MakeDurableFolder(const std::filesystem::path& path);

// Says so now if the folder, which the config's `key` gives, could not be made or written later.
absl::Status CheckWritable(const std::string& key, const std::filesystem::path& folder);

// `name` as a single, harmless file name.
std::string SafeFileName(std::string_view name);

// The local time as "20261225143000", for the names of files.
std::string TimeStamp();

}  // namespace probe
