// The messages of an upload, in a file. Spools, shared folders and exported runs are all made of
// these. docs/delivery.md gives the bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

inline constexpr int kStreamFormat = 1;

// Between any two calls its file is whole. Not thread-safe.
class StreamWriter {
 public:
  // The file must not exist. It is for owner and group.
  static absl::StatusOr<std::unique_ptr<StreamWriter>> Create(const std::filesystem::path& path);
  ~StreamWriter();
  StreamWriter(const StreamWriter&) = delete;
  StreamWriter& operator=(const StreamWriter&) = delete;

  // An error leaves the file with the messages that it had.
  absl::Status Append(const v1::UploadRequest& message);
  // The next message replaces those from this earlier offset() on.
  void Rewind(uint64_t offset) { offset_ = offset; }
  // Syncs the file and gives it its final name, in the same folder, in one step.
  absl::Status Publish(const std::filesystem::path& path);

  // Where the next message will lie.
  uint64_t offset() const { return offset_; }
  int descriptor() const { return file_; }
  // What a message adds to a file.
  static uint64_t SizeOf(const v1::UploadRequest& message);

 private:
  StreamWriter(std::filesystem::path path, int file) : path_(std::move(path)), file_(file) {}
  // Writes `buffer_` and an end mark, and advances to that mark.
  absl::Status Flush();

  const std::filesystem::path path_;
  const int file_;
  uint64_t offset_ = 0;
  std::string buffer_;
};

// Holds one message at a time. Errors name the file. Not thread-safe.
class StreamReader {
 public:
  // InvalidArgument if it is no such file, OutOfRange if it ends within its first line, and
  // FailedPrecondition if a newer probe wrote it.
  static absl::StatusOr<StreamReader> Open(const std::filesystem::path& path);
  // Likewise. `bytes` must outlive the reader.
  static absl::StatusOr<StreamReader> FromBytes(std::string_view bytes);

  // False at the end. OutOfRange if the file is cut short, and DataLoss if it is damaged; nothing
  // after that can be read.
  absl::StatusOr<bool> Next(v1::UploadRequest& message);
  // To an earlier StreamWriter::offset().
  void Seek(uint64_t offset) { offset_ = offset; }

 private:
  // Fills `out` with `size` bytes from `offset`, or fewer at the end.
  using Source = std::function<absl::Status(uint64_t offset, size_t size, std::string& out)>;
  StreamReader(std::string name, Source source)
      : name_(std::move(name)), source_(std::move(source)) {}
  static absl::StatusOr<StreamReader> Begin(std::string name, Source source);
  absl::Status Take(size_t size);

  std::string name_;
  Source source_;
  uint64_t offset_ = 0;
  std::string buffer_;
};

// Whether `path` is a file that begins as one of these does, in any version.
bool IsStreamFile(const std::filesystem::path& path);

// Whether an error of StreamReader lies in the file's bytes, so that trying again is of no use.
bool IsDamage(const absl::Status& status);

}  // namespace probe
