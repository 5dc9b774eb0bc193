#include "msprobe/checkpoint/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/base/file_failure.h"
#include "common/base/text.h"

namespace probe {

absl::StatusOr<std::shared_ptr<const MappedFile>> MappedFile::Open(
    const std::filesystem::path& path) {
  // Opening a pipe would otherwise wait for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return FileFailure("read", path);
  const absl::Cleanup closing = [descriptor] { close(descriptor); };
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) return FileFailure("read", path);
  if (!S_ISREG(facts.st_mode) || facts.st_size == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path.string(),
                     S_ISREG(facts.st_mode) ? ": it is empty" : ": it is no file"));
  }
  const auto size = static_cast<size_t>(facts.st_size);
  const void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED) return FileFailure("map", path);
  return std::shared_ptr<const MappedFile>(
      new MappedFile(path, {static_cast<const char*>(memory), size}));
}

MappedFile::~MappedFile() { munmap(const_cast<char*>(bytes_.data()), bytes_.size()); }

void MappedFile::Release(std::string_view part) const {
  // The kernel maps the neighbours of a page along with it, up to a huge page of them.
  constexpr size_t kGrain = 2 << 20;
  const auto offset = static_cast<size_t>(part.data() - bytes_.data());
  const size_t begin = offset / kGrain * kGrain;
  const size_t end = std::min(bytes_.size(), ((offset + part.size()) / kGrain + 1) * kGrain);
  madvise(const_cast<char*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

absl::Status MappedFile::Blame(const absl::Status& status) const {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("cannot read ", path_.string(), ": ", status.message())};
}

absl::StatusOr<std::filesystem::path> FileWithin(const std::filesystem::path& folder,
                                                 const std::string& name) {
  const std::filesystem::path relative(name);
  if (relative.is_relative() && std::count(relative.begin(), relative.end(), "..") == 0) {
    return folder / relative;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("it names ", Printable(ValidUtf8(name)), ", which is outside its folder"));
}

}  // namespace probe
