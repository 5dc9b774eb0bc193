#include "server/store/deleted_runs.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "common/base/files.h"
#include "server/store/chunk_file.h"

namespace probe {
namespace {

constexpr std::string_view kSuffix = ".deleted";

absl::Status Outcome(int result, const std::string& path) {
  const int error = result == 0 ? 0 : errno;
  return absl::ErrnoToStatus(error, "the store: cannot delete " + path);
}

}  // namespace

absl::Status RunWasDeleted() { return absl::AbortedError("the run has been deleted"); }

DeletedRuns::DeletedRuns(std::string store) : store_(std::move(store)) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(ChunkFolder(store_), ignored)) {
    uint32_t run = 0;
    if (entry.path().extension() == kSuffix &&
        absl::SimpleAtoi(entry.path().stem().string(), &run)) {
      runs_.insert(run);
    }
  }
  unfinished_ = runs_;
}

std::string DeletedRuns::Marker(uint32_t run) const {
  return ChunkPath(store_, run).append(kSuffix);
}

bool DeletedRuns::Has(uint32_t run) const {
  absl::ReaderMutexLock lock(mu_);
  return runs_.contains(run);
}

absl::Status DeletedRuns::UnlessDeleted(uint32_t run,
                                        absl::FunctionRef<absl::Status()> write) const {
  absl::ReaderMutexLock lock(mu_);
  return runs_.contains(run) ? RunWasDeleted() : write();
}

absl::Status DeletedRuns::Begin(uint32_t run) {
  absl::MutexLock lock(mu_);
  if (runs_.contains(run)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(MakeDurableFolder(ChunkFolder(store_)));
  const std::string path = ChunkPath(store_, run), marker = Marker(run);
  const int renamed = std::rename(path.c_str(), marker.c_str());
  ABSL_RETURN_IF_ERROR(renamed != 0 && errno == ENOENT ? AppendToFile(marker, "")
                                                       : Outcome(renamed, path));
  runs_.insert(run);
  unfinished_.insert(run);
  return absl::OkStatus();
}

absl::Status DeletedRuns::FreeChunks(uint32_t run) const {
  ABSL_RETURN_IF_ERROR(SyncPath(ChunkFolder(store_)));
  // Unlinking would free nothing while a worker or a query has the file open.
  const std::string marker = Marker(run);
  return Outcome(truncate(marker.c_str(), 0), marker);
}

absl::Status DeletedRuns::End(uint32_t run) {
  const std::string marker = Marker(run);
  ABSL_RETURN_IF_ERROR(Outcome(unlink(marker.c_str()), marker));
  absl::MutexLock lock(mu_);
  unfinished_.erase(run);
  return absl::OkStatus();
}

std::vector<uint32_t> DeletedRuns::Unfinished() const {
  absl::ReaderMutexLock lock(mu_);
  return {unfinished_.begin(), unfinished_.end()};
}

}  // namespace probe
