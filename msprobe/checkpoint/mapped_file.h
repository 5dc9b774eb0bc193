// A file that is read in place, so that it takes memory only for the parts that are in use.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace probe {

// The file must not be cut short while it is mapped. Thread-safe.
class MappedFile {
 public:
  // Errors name the path and the system's reason. It keeps no file descriptor.
  static absl::StatusOr<std::shared_ptr<const MappedFile>> Open(const std::filesystem::path& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  // Gives back the memory of a part of bytes(), which can still be read afterwards.
  void Release(std::string_view part) const;
  // `status`, with the file's path before its message if it is an error.
  absl::Status Blame(const absl::Status& status) const;

 private:
  MappedFile(std::filesystem::path path, std::string_view bytes)
      : path_(std::move(path)), bytes_(bytes) {}

  const std::filesystem::path path_;
  const std::string_view bytes_;
};

// The path of a file that an index in `folder` names. InvalidArgument if it leads out of the
// folder.
absl::StatusOr<std::filesystem::path> FileWithin(const std::filesystem::path& folder,
                                                 const std::string& name);

}  // namespace probe
