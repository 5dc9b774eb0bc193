#include "common/record/stream_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/file_failure.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace probe {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "probe-stream ";
constexpr size_t kLongestFirstLine = 32;
constexpr size_t kFrameHeadBytes = sizeof(uint32_t) + sizeof(Digest);
constexpr uint32_t kLargestMessage = 64 << 20;

// Fills in the head of the frame that runs from `at` to the end of `bytes`.
void Seal(std::string& bytes, size_t at) {
  const std::string_view message = std::string_view(bytes).substr(at + kFrameHeadBytes);
  const auto size = static_cast<uint32_t>(message.size());
  std::memcpy(&bytes[at], &size, sizeof size);
  std::ranges::copy(DigestOf(message), &bytes[at + sizeof size]);
}

// An empty frame, which neither zeros nor a cut between frames can pass for.
void AddEndMark(std::string& bytes) {
  bytes.resize(bytes.size() + kFrameHeadBytes);
  Seal(bytes, bytes.size() - kFrameHeadBytes);
}

bool WriteAt(int file, uint64_t offset, std::string_view bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(file, &bytes[done], bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

bool ReadAt(int file, uint64_t offset, size_t size, std::string& out) {
  out.resize(size);
  size_t done = 0;
  for (ssize_t count = -1; done < size && count != 0; done += std::max<ssize_t>(count, 0)) {
    count = pread(file, &out[done], size - done, offset + done);
    if (count < 0 && errno != EINTR) return false;
  }
  out.resize(done);
  return true;
}

}  // namespace

absl::StatusOr<std::unique_ptr<StreamWriter>> StreamWriter::Create(
    const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kOwnerAndGroup);
  if (file < 0) return FileFailure("write", path);
  fchmod(file, kOwnerAndGroup);  // The umask may have shut out a server of the same group.
  std::unique_ptr<StreamWriter> self(new StreamWriter(path, file));
  self->buffer_ = absl::StrCat(kMagic, kStreamFormat, "\n");
  absl::Status begun = self->Flush();
  if (begun.ok()) return self;
  unlink(path.c_str());
  return begun;
}

StreamWriter::~StreamWriter() { close(file_); }

uint64_t StreamWriter::SizeOf(const v1::UploadRequest& message) {
  return kFrameHeadBytes + message.ByteSizeLong();
}

absl::Status StreamWriter::Append(const v1::UploadRequest& message) {
  buffer_.assign(kFrameHeadBytes, '\0');
  if (!message.AppendToString(&buffer_) || buffer_.size() - kFrameHeadBytes > kLargestMessage) {
    return absl::InvalidArgumentError("a message is too large for " + path_.string());
  }
  Seal(buffer_, 0);
  return Flush();
}

absl::Status StreamWriter::Flush() {
  const size_t size = buffer_.size();
  AddEndMark(buffer_);
  if (WriteAt(file_, offset_, buffer_)) {
    offset_ += size;
    return absl::OkStatus();
  }
  absl::Status failure = FileFailure("write", path_);
  // The old mark's place is still there, even on a full disk.
  if (ftruncate(file_, offset_ + kFrameHeadBytes) == 0) {
    WriteAt(file_, offset_, std::string_view(buffer_).substr(size));
  }
  return failure;
}

absl::Status StreamWriter::Publish(const std::filesystem::path& path) {
  if (fdatasync(file_) != 0) return FileFailure("sync", path_);
  if (rename(path_.c_str(), path.c_str()) != 0) return FileFailure("write", path);
  return SyncPath(path.has_parent_path() ? path.parent_path() : ".");
}

absl::StatusOr<StreamReader> StreamReader::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its other end.
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return FileFailure("read", path);
  const std::shared_ptr<void> closer(nullptr, [file](void*) { close(file); });
  struct stat about{};
  if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode)) {
    return absl::InvalidArgumentError(path.string() + " is not a plain file");
  }
  return Begin(path.string(), [file, closer, path](uint64_t offset, size_t size, std::string& out) {
    return ReadAt(file, offset, size, out) ? absl::OkStatus() : FileFailure("read", path);
  });
}

absl::StatusOr<StreamReader> StreamReader::FromBytes(std::string_view bytes) {
  return Begin("the stream", [bytes](uint64_t offset, size_t size, std::string& out) {
    out = bytes.substr(std::min<uint64_t>(offset, bytes.size()), size);
    return absl::OkStatus();
  });
}

absl::StatusOr<StreamReader> StreamReader::Begin(std::string name, Source source) {
  std::string start;
  ABSL_RETURN_IF_ERROR(source(0, kLongestFirstLine, start));
  const size_t end = start.find('\n');
  if (end == std::string::npos && start.size() < kLongestFirstLine &&
      kMagic.starts_with(start.substr(0, kMagic.size()))) {
    return absl::OutOfRangeError(name + " is cut short within its first line");
  }
  int version = 0;
  if (!start.starts_with(kMagic) || end == std::string::npos ||
      !absl::SimpleAtoi(start.substr(kMagic.size(), end - kMagic.size()), &version) ||
      version < 1) {
    return absl::InvalidArgumentError(name + " is not a stream that probe wrote");
  }
  if (version > kStreamFormat) {
    return absl::FailedPreconditionError(absl::StrCat(name, " has stream format ", version,
                                                      ", and this probe reads up to ",
                                                      kStreamFormat, "; use a newer probe"));
  }
  StreamReader reader(std::move(name), std::move(source));
  reader.offset_ = end + 1;
  return reader;
}

absl::Status StreamReader::Take(size_t size) {
  ABSL_RETURN_IF_ERROR(source_(offset_, size, buffer_));
  offset_ += buffer_.size();
  if (buffer_.size() == size) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat(name_, " is cut short after ", Counted(offset_, "byte")));
}

absl::StatusOr<bool> StreamReader::Next(v1::UploadRequest& message) {
  const auto damaged = [this, at = offset_] {
    return absl::DataLossError(absl::StrCat(name_, " is damaged after ", Counted(at, "byte")));
  };
  ABSL_RETURN_IF_ERROR(Take(kFrameHeadBytes));
  uint32_t size = 0;
  std::memcpy(&size, buffer_.data(), sizeof size);
  const std::string digest = buffer_.substr(sizeof size);
  if (size > kLargestMessage) return damaged();
  ABSL_RETURN_IF_ERROR(Take(size));
  if (View(DigestOf(buffer_)) != digest) return damaged();
  if (size == 0) return false;
  if (!message.ParseFromString(buffer_)) return damaged();
  return true;
}

bool IsStreamFile(const std::filesystem::path& path) {
  const absl::Status opened = StreamReader::Open(path).status();
  return opened.ok() || absl::IsFailedPrecondition(opened);
}

bool IsDamage(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsOutOfRange(status) || absl::IsDataLoss(status);
}

}  // namespace probe
