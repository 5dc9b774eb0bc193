// A backup: the files of a store, and a list of their sizes and digests.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "probe/v1/admin.pb.h"

namespace probe {

// A folder that has this file is a backup, or a copy that is not finished; no server opens it.
inline constexpr std::string_view kBackupListName = "probe-backup";

// Visits each MiB of the file's first `size` bytes that is not all zeros. DataLoss if it is
// shorter. If what is unreadable is passed over, whatever cannot be read counts as zeros instead.
enum class Unreadable { kIsAnError, kIsPassedOver };
using BlockVisitor = absl::FunctionRef<absl::Status(uint64_t offset, std::string_view bytes)>;
absl::Status ReadBlocks(const std::filesystem::path& path, uint64_t size, BlockVisitor visit,
                        Unreadable unreadable = Unreadable::kIsAnError);

// Fills a folder with a store's files, leaving holes for zeros. Not thread-safe.
class StoreCopy {
 public:
  // `folder` must be empty, or not exist.
  static absl::StatusOr<std::unique_ptr<StoreCopy>> Create(const std::filesystem::path& folder);
  // Removes what it wrote, unless it was finished.
  ~StoreCopy();

  // Refuses a name that is not that of a store's file.
  absl::Status Begin(const v1::StoreFile& file);
  // Takes the blocks of the last file begun, as ReadBlocks gives them.
  absl::Status Write(uint64_t offset, std::string_view bytes);

  enum class As { kBackup, kStore };
  // Syncs everything, and returns how many bytes were written.
  absl::StatusOr<uint64_t> Finish(As kind);

 private:
  explicit StoreCopy(std::filesystem::path folder) : folder_(std::move(folder)) {}
  absl::Status EndFile();
  absl::Status WriteList() const;
  absl::Status Failed() const;

  const std::filesystem::path folder_;
  v1::BackupList list_;
  int file_ = -1;
  uint64_t written_ = 0;
};

// Refuses a folder that is no backup, or one of a newer version. DataLoss if it is not complete.
absl::StatusOr<v1::BackupList> ReadBackupList(const std::filesystem::path& backup);

// Reads one file of a backup. DataLoss, at the end, if it is not as listed.
absl::Status ReadListedFile(const std::filesystem::path& backup, const v1::StoreFile& file,
                            BlockVisitor visit);

// Makes a store in `folder`, and returns how many bytes that took. Leaves nothing if it fails.
absl::StatusOr<uint64_t> RestoreBackup(const std::filesystem::path& backup,
                                       const std::filesystem::path& folder);

}  // namespace probe
