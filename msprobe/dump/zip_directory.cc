#include "msprobe/dump/zip_directory.h"

#include <algorithm>
#include <memory>

#include <libdeflate.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe {
namespace {

// The sizes of the format's records, without their names and comments.
constexpr size_t kLocalHeaderBytes = 30, kDirectoryEntryBytes = 46, kEndBytes = 22;
constexpr size_t kZip64LocatorBytes = 20, kZip64EndBytes = 56;
constexpr size_t kMostCommentBytes = 0xffff;
constexpr uint64_t kSeeZip64 = 0xffffffff;
constexpr uint64_t kStored = 0, kDeflated = 8;

absl::Status DamagedArchive() {
  return absl::InvalidArgumentError("its archive is cut short or damaged");
}

// The little-endian number at that place. Bytes beyond the end count as zeros.
uint64_t FieldAt(std::string_view record, size_t at, size_t size) {
  uint64_t number = 0;
  if (at < record.size()) record.copy(reinterpret_cast<char*>(&number), size, at);
  return number;
}

// All from that place on, if a record of that signature and size begins there.
absl::StatusOr<std::string_view> RecordAt(std::string_view archive, uint64_t at,
                                          std::string_view signature, size_t size) {
  if (at > archive.size() || archive.size() - at < size ||
      !archive.substr(at).starts_with(signature))
    return DamagedArchive();
  return archive.substr(at);
}

// The numbers of an entry that do not fit 32 bits. Empty if it has none.
std::string_view Zip64Fields(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view field = extra.substr(4, FieldAt(extra, 2, 2));
    if (FieldAt(extra, 0, 2) == 1) return field;
    extra.remove_prefix(4 + field.size());
  }
  return {};
}

// Reads the directory's entry at `at`, and moves that on to the next.
absl::StatusOr<ZipEntry> ReadDirectoryEntry(std::string_view archive, uint64_t& at) {
  ABSL_ASSIGN_OR_RETURN(const auto record, RecordAt(archive, at, "PK\1\2", kDirectoryEntryBytes));
  ZipEntry entry{.name = record.substr(kDirectoryEntryBytes, FieldAt(record, 28, 2)),
                 .deflated = FieldAt(record, 10, 2) == kDeflated,
                 .size = FieldAt(record, 24, 4),
                 .crc = static_cast<uint32_t>(FieldAt(record, 16, 4))};
  const std::string_view extra =
      record.substr(kDirectoryEntryBytes + entry.name.size(), FieldAt(record, 30, 2));
  at += kDirectoryEntryBytes + entry.name.size() + extra.size() + FieldAt(record, 32, 2);
  if ((FieldAt(record, 8, 2) & 1) != 0 || (!entry.deflated && FieldAt(record, 10, 2) != kStored)) {
    return absl::InvalidArgumentError("its archive is encrypted, or compressed in an unknown way");
  }

  uint64_t stored_size = FieldAt(record, 20, 4), header_at = FieldAt(record, 42, 4);
  const std::string_view wide = Zip64Fields(extra);
  for (size_t next = 0; uint64_t* number : {&entry.size, &stored_size, &header_at}) {
    if (*number == kSeeZip64) *number = FieldAt(wide, 8 * next++, 8);
  }
  ABSL_ASSIGN_OR_RETURN(const auto local,
                        RecordAt(archive, header_at, "PK\3\4", kLocalHeaderBytes));
  const uint64_t begin = kLocalHeaderBytes + FieldAt(local, 26, 2) + FieldAt(local, 28, 2);
  if (begin > local.size() || stored_size > local.size() - begin ||
      (!entry.deflated && stored_size != entry.size)) {
    return DamagedArchive();
  }
  entry.stored = local.substr(begin, stored_size);
  return entry;
}

}  // namespace

absl::Status ZipEntry::CheckCrc(uint32_t found) const {
  if (crc == 0 || crc == found) return absl::OkStatus();
  return absl::InvalidArgumentError(Printable(ValidUtf8(name)) + " is damaged: CRC error");
}

absl::StatusOr<std::string> ZipEntry::Contents(size_t most) const {
  if (size > most) {
    return absl::InvalidArgumentError(Printable(ValidUtf8(name)) +
                                      " claims to be larger than the whole file");
  }
  std::string bytes = deflated ? std::string(size, '\0') : std::string(stored);
  if (deflated) {
    const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>
        inflater(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    if (inflater == nullptr ||
        libdeflate_deflate_decompress(inflater.get(), stored.data(), stored.size(), bytes.data(),
                                      bytes.size(), nullptr) != LIBDEFLATE_SUCCESS) {
      return DamagedArchive();
    }
  }
  ABSL_RETURN_IF_ERROR(CheckCrc(libdeflate_crc32(0, bytes.data(), bytes.size())));
  return bytes;
}

absl::StatusOr<std::vector<ZipEntry>> ReadZipDirectory(std::string_view archive) {
  const size_t tail = archive.size() - std::min(archive.size(), kEndBytes + kMostCommentBytes);
  const size_t in_tail = archive.substr(tail).rfind("PK\5\6");
  if (in_tail == std::string_view::npos) return DamagedArchive();
  const size_t end_at = tail + in_tail;
  ABSL_ASSIGN_OR_RETURN(const auto end, RecordAt(archive, end_at, "PK\5\6", kEndBytes));
  uint64_t count = FieldAt(end, 10, 2), at = FieldAt(end, 16, 4);
  if (const auto locator =
          RecordAt(archive, end_at - kZip64LocatorBytes, "PK\6\7", kZip64LocatorBytes);
      locator.ok()) {
    ABSL_ASSIGN_OR_RETURN(const auto wide,
                          RecordAt(archive, FieldAt(*locator, 8, 8), "PK\6\6", kZip64EndBytes));
    count = FieldAt(wide, 32, 8);
    at = FieldAt(wide, 48, 8);
  }
  std::vector<ZipEntry> entries;
  while (entries.size() < count) {
    ABSL_ASSIGN_OR_RETURN(const ZipEntry entry, ReadDirectoryEntry(archive, at));
    entries.push_back(entry);
  }
  return entries;
}

}  // namespace probe
