#include "common/backup/backup_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/files.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kVersion = 1;
constexpr uint64_t kBlockBytes = 1 << 20;
constexpr size_t kPageBytes = 4096;
constexpr std::array<std::string_view, 2> kFolders = {"db/", "chunks/"};

bool AllZeros(std::string_view bytes) { return bytes.find_first_not_of('\0') == bytes.npos; }

// Zeros count for nothing, so that a file has one digest with its holes and without them.
void AddToDigest(uint64_t offset, std::string_view bytes, std::string& digest) {
  digest = absl::BytesToHexString(
      View(DigestOf(absl::StrCat(digest, " ", offset, " ", View(DigestOf(bytes))))));
}

absl::Status ValidateName(std::string_view name) {
  for (const std::string_view folder : kFolders) {
    std::string_view rest = name;
    if (absl::ConsumePrefix(&rest, folder) && SafeFileName(rest) == rest) return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat("\"", name, "\" is not the name of a store's file"));
}

class Unheard : public google::protobuf::io::ErrorCollector {
  void RecordError(int, google::protobuf::io::ColumnNumber, std::string_view) override {}
};

}  // namespace

absl::Status ReadBlocks(const fs::path& path, uint64_t size, BlockVisitor visit,
                        Unreadable unreadable) {
  const bool strict = unreadable == Unreadable::kIsAnError;
  const auto failed = [&] {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot read " + path.string());
  };
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return strict ? failed() : absl::OkStatus();
  const absl::Cleanup closer = [file] { close(file); };
  std::string block;
  for (uint64_t offset = 0; offset < size; offset += kBlockBytes) {
    if (const off_t data = lseek(file, static_cast<off_t>(offset), SEEK_DATA); data > 0) {
      offset = data / kBlockBytes * kBlockBytes;
      if (offset >= size) break;
    }
    block.resize(std::min(kBlockBytes, size - offset));
    const ssize_t got = pread(file, block.data(), block.size(), static_cast<off_t>(offset));
    if (got < std::ssize(block)) {
      if (strict) {
        return got < 0 ? failed() : absl::DataLossError(path.string() + " has been cut short");
      }
      std::fill(block.begin() + std::max<ssize_t>(got, 0), block.end(), '\0');
    }
    if (!AllZeros(block)) ABSL_RETURN_IF_ERROR(visit(offset, block));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<StoreCopy>> StoreCopy::Create(const fs::path& folder) {
  if (folder.empty()) return absl::InvalidArgumentError("the folder's name is empty");
  ABSL_RETURN_IF_ERROR(MakeDurableFolder(folder));
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename() == "lost+found") continue;  // It is a disk of its own.
    return absl::AlreadyExistsError(folder.string() + " is not empty; give a new folder");
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + folder.string());
  std::unique_ptr<StoreCopy> copy(new StoreCopy(folder));
  copy->list_.set_version(kVersion);
  ABSL_RETURN_IF_ERROR(copy->WriteList());
  for (const auto name : kFolders) ABSL_RETURN_IF_ERROR(MakeFolder(folder / name));
  return copy;
}

StoreCopy::~StoreCopy() {
  if (file_ >= 0) close(file_);
  if (list_.complete()) return;
  std::error_code ignored;
  for (const auto name : kFolders) fs::remove_all(folder_ / name, ignored);
  fs::remove(folder_ / kBackupListName, ignored);
}

absl::Status StoreCopy::Failed() const {
  const int error = errno;
  return absl::ErrnoToStatus(error,
                             "cannot write " + (folder_ / list_.files().rbegin()->name()).string());
}

absl::Status StoreCopy::Begin(const v1::StoreFile& file) {
  ABSL_RETURN_IF_ERROR(EndFile());
  ABSL_RETURN_IF_ERROR(ValidateName(file.name()));
  (*list_.add_files() = file).clear_digest();
  file_ = open((folder_ / file.name()).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
               kOwnerAndGroup);
  const bool made = file_ >= 0 && fchmod(file_, kOwnerAndGroup) == 0 &&
                    ftruncate(file_, static_cast<off_t>(file.size_bytes())) == 0;
  return made ? absl::OkStatus() : Failed();
}

absl::Status StoreCopy::Write(uint64_t offset, std::string_view bytes) {
  if (file_ < 0) return absl::DataLossError("bytes came before their file");
  AddToDigest(offset, bytes, *list_.mutable_files()->rbegin()->mutable_digest());
  for (size_t at = 0; at < bytes.size();) {
    size_t end = at;
    while (end < bytes.size() && !AllZeros(bytes.substr(end, kPageBytes))) end += kPageBytes;
    if (end == at) {
      at += kPageBytes;
      continue;
    }
    const std::string_view pages = bytes.substr(at, end - at);
    const ssize_t count =
        pwrite(file_, pages.data(), pages.size(), static_cast<off_t>(offset + at));
    if (count < 0) return Failed();
    at += count;
    written_ += count;
  }
  return absl::OkStatus();
}

absl::Status StoreCopy::EndFile() {
  if (file_ < 0) return absl::OkStatus();
  if (fsync(file_) != 0 || close(std::exchange(file_, -1)) != 0) return Failed();
  return absl::OkStatus();
}

absl::Status StoreCopy::WriteList() const {
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(list_, &text)) {
    return absl::InternalError("cannot list the backup's files");
  }
  ABSL_RETURN_IF_ERROR(WriteFile(folder_ / kBackupListName, text));
  ABSL_RETURN_IF_ERROR(SyncPath(folder_ / kBackupListName));
  return SyncPath(folder_);
}

absl::StatusOr<uint64_t> StoreCopy::Finish(As kind) {
  ABSL_RETURN_IF_ERROR(EndFile());
  for (const auto name : kFolders) ABSL_RETURN_IF_ERROR(SyncPath(folder_ / name));
  ABSL_RETURN_IF_ERROR(SyncPath(folder_));
  list_.set_complete(true);
  absl::Status status;
  if (kind == As::kBackup) {
    status = WriteList();
  } else {
    std::error_code error;
    fs::remove(folder_ / kBackupListName, error);
    status = error ? absl::ErrnoToStatus(error.value(), "cannot finish " + folder_.string())
                   : SyncPath(folder_);
  }
  list_.set_complete(status.ok());
  ABSL_RETURN_IF_ERROR(status);
  return written_;
}

absl::StatusOr<v1::BackupList> ReadBackupList(const fs::path& backup) {
  const fs::path path = backup / kBackupListName;
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (absl::IsNotFound(text.status())) {
    return absl::NotFoundError(
        absl::StrCat(backup.string(), " is not a backup: it has no file ", kBackupListName));
  }
  ABSL_RETURN_IF_ERROR(text.status());
  v1::BackupList list;
  Unheard errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  const bool parsed = parser.ParseFromString(*text, &list);  // The version comes first.
  if (list.version() > kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the backup ", backup.string(), " has version ", list.version(),
                     " and this probe reads ", kVersion, "; use a newer probe"));
  }
  if (!parsed || list.version() == 0) return absl::DataLossError(path.string() + " is damaged");
  if (!list.complete()) return absl::DataLossError(backup.string() + " was never finished");
  return list;
}

absl::Status ReadListedFile(const fs::path& backup, const v1::StoreFile& file, BlockVisitor visit) {
  ABSL_RETURN_IF_ERROR(ValidateName(file.name()));
  const fs::path path = backup / file.name();
  std::string digest;
  ABSL_RETURN_IF_ERROR(
      ReadBlocks(path, file.size_bytes(), [&](uint64_t offset, std::string_view bytes) {
        AddToDigest(offset, bytes, digest);
        return visit(offset, bytes);
      }));
  std::error_code ignored;
  if (digest == file.digest() && fs::file_size(path, ignored) == file.size_bytes()) {
    return absl::OkStatus();
  }
  return absl::DataLossError(path.string() + " has changed since the backup was made");
}

absl::StatusOr<uint64_t> RestoreBackup(const fs::path& backup, const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const v1::BackupList list, ReadBackupList(backup));
  ABSL_ASSIGN_OR_RETURN(const auto copy, StoreCopy::Create(folder));
  for (const v1::StoreFile& file : list.files()) {
    ABSL_RETURN_IF_ERROR(copy->Begin(file));
    ABSL_RETURN_IF_ERROR(ReadListedFile(backup, file, [&](uint64_t offset, std::string_view bytes) {
      return copy->Write(offset, bytes);
    }));
  }
  return copy->Finish(StoreCopy::As::kStore);
}

}  // namespace probe
