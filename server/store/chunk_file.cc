#include "server/store/chunk_file.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <vector>

#include <limits.h>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/record/content.h"
#include "server/store/chunk_index.h"
#include "server/store/keys.h"

namespace probe {
namespace {

// The disk is set to work on each piece of this size at once, so that a sync finds little to do.
constexpr uint64_t kFlushBytes = 2 << 20;
constexpr uint64_t kSyncAheadBytes = 8 << 20;

std::string Path(const Database& database, uint32_t run) {
  return ChunkPath(database.folder(), run);
}

// The system's own codes would read as a chunk that never arrived, or as a fault of the client's.
absl::Status OwnFault(const absl::Status& status) {
  if (status.ok() || absl::IsResourceExhausted(status)) return status;
  return absl::InternalError(absl::StrCat("the store: ", status.message()));
}

absl::Status Failed(std::string_view what, const std::string& path) {
  const int error = errno;
  if (error == ENOSPC || error == EDQUOT) return DiskIsFull();
  return OwnFault(absl::ErrnoToStatus(error, absl::StrCat("cannot ", what, " ", path)));
}

// A file that is gone or unreadable is damage, unless this process is short of something.
absl::Status FailedToRead(std::string_view what, const std::string& path) {
  const bool passing = errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EINTR;
  const absl::Status failure = Failed(what, path);
  return passing ? failure : absl::DataLossError(failure.message());
}

int PunchHole(int file, uint64_t offset, uint64_t size) {
  return fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                   static_cast<off_t>(size));
}

// Returns false, with errno set, if it fails.
bool WriteAt(int file, uint64_t offset, std::span<iovec> pieces) {
  while (!pieces.empty()) {
    ssize_t written =
        pwritev(file, pieces.data(), std::min<size_t>(pieces.size(), IOV_MAX), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return false;
    offset += written;
    for (; !pieces.empty() && std::cmp_greater_equal(written, pieces[0].iov_len);
         pieces = pieces.subspan(1)) {
      written -= static_cast<ssize_t>(pieces[0].iov_len);
    }
    if (written > 0) {
      pieces[0] = {static_cast<char*>(pieces[0].iov_base) + written, pieces[0].iov_len - written};
    }
  }
  return true;
}

}  // namespace

std::string ChunkFolder(const std::string& store) { return store + "/chunks"; }

std::string ChunkPath(const std::string& store, uint32_t run) {
  return absl::StrCat(ChunkFolder(store), "/", run);
}

bool CanFreeBytes(const Database& database, uint32_t run) {
  const int file = open(Path(database, run).c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return true;  // Then there are none.
  const absl::Cleanup closer = [file] { close(file); };
  constexpr uint64_t kFarBeyondTheEnd = uint64_t{1} << 62;
  return PunchHole(file, kFarBeyondTheEnd, 1) == 0 || errno != EOPNOTSUPP;
}

absl::Status FreeUnnamedBytes(const Database& database, uint32_t run, uint64_t end) {
  const std::string path = Path(database, run);
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return Failed("open", path);
  const absl::Cleanup closer = [file] { close(file); };
  // Whole gaps, and not just the chunks removed last: a block is freed only by a hole that covers
  // it.
  for (uint64_t from = 0; from < end;) {
    ABSL_ASSIGN_OR_RETURN(std::vector<PlacedChunk> chunks, ChunksFrom(database, run, from));
    if (chunks.empty()) chunks.push_back({.offset = end});
    for (const PlacedChunk& chunk : chunks) {
      const uint64_t to = std::min(chunk.offset, end);
      if (to > from && PunchHole(file, from, to - from) != 0) return Failed("free part of", path);
      from = std::max(from, chunk.end());
    }
  }
  return fsync(file) == 0 ? absl::OkStatus() : Failed("sync", path);
}

void RecentWrites::Add(std::string path, uint64_t offset, uint64_t size) {
  absl::MutexLock lock(mu_);
  ranges_.push_back({std::move(path), offset, size});
  for (bytes_ += size; bytes_ > max_bytes_; ranges_.pop_front()) {
    const Range& oldest = ranges_.front();
    bytes_ -= oldest.size;
    const int file = open(oldest.path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) continue;
    posix_fadvise(file, oldest.offset, oldest.size, POSIX_FADV_DONTNEED);
    close(file);
  }
}

absl::StatusOr<std::shared_ptr<ChunkFile>> ChunkFile::Open(const Shared& shared, uint32_t run) {
  const std::string& store = shared.database.folder();
  ABSL_RETURN_IF_ERROR(OwnFault(MakeFolder(ChunkFolder(store))));
  const std::string path = ChunkPath(store, run);
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0640);
  if (file < 0) return Failed("open", path);
  // After a crash the file may end in bytes that nothing names. They stay where they are.
  const off_t size = lseek(file, 0, SEEK_END);
  std::shared_ptr<ChunkFile> opened(new ChunkFile(shared, run, file, size));
  if (size < 0) return Failed("open", path);
  ABSL_RETURN_IF_ERROR(OwnFault(SyncPath(ChunkFolder(store))));
  ABSL_RETURN_IF_ERROR(OwnFault(SyncPath(store)));
  return opened;
}

ChunkFile::~ChunkFile() {
  {
    absl::MutexLock lock(mu_);
    closing_ = true;
  }
  syncer_.join();
  close(file_);
  closed_->Notify();
}

void ChunkFile::SyncAhead() {
  const auto due = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return closing_ || end_ - committed_ >= kSyncAheadBytes;
  };
  while (true) {
    {
      absl::MutexLock lock(mu_, absl::Condition(&due));
      if (closing_ || !failure_.ok()) return;
    }
    Commit().IgnoreError();  // Whoever needs these chunks commits too, and meets it then.
  }
}

absl::Status ChunkFile::Put(std::span<const v1::Chunk* const> chunks, Source source) {
  std::vector<const v1::Chunk*> repeated;
  ABSL_RETURN_IF_ERROR(Write(chunks, source, &repeated));
  // Read with no lock, so that other ranks go on writing.
  ChunkReader reader(database_, run_, on_damage_);
  std::erase_if(repeated,
                [&](const v1::Chunk* chunk) { return reader.Read(chunk->digest()).ok(); });
  return repeated.empty() ? absl::OkStatus() : Write(repeated, source, nullptr);
}

absl::Status ChunkFile::Write(std::span<const v1::Chunk* const> chunks, Source source,
                              std::vector<const v1::Chunk*>* repeated) {
  absl::MutexLock lock(mu_);
  ABSL_RETURN_IF_ERROR(failure_);
  absl::flat_hash_map<std::string, stored::Place> added;
  std::vector<iovec> pieces;
  uint64_t end = end_;
  for (const v1::Chunk* chunk : chunks) {
    std::string key = keys::ChunkPlace(run_, chunk->digest());
    if (added.contains(key) || uncommitted_.contains(key)) continue;
    if (repeated != nullptr && database_.GetChunkEntry(key).ok()) {
      repeated->push_back(chunk);
      continue;
    }
    stored::Place& place = added[std::move(key)];
    place.set_offset(end);
    place.set_size(chunk->data().size());
    end += place.size();
    for (const std::string_view piece : chunk->data().Chunks()) {
      pieces.push_back({const_cast<char*>(piece.data()), piece.size()});
    }
  }
  if (source == Source::kUpload) ABSL_RETURN_IF_ERROR(disk_.Admit(end - end_));
  ABSL_RETURN_IF_ERROR(deleted_.UnlessDeleted(run_, [&, start = end_] {
    if (WriteAt(file_, start, pieces)) return absl::OkStatus();
    absl::Status failure = Failed("write", Path(database_, run_));
    std::ignore = ftruncate(file_, static_cast<off_t>(start));  // Gives back what room it took.
    return failure;
  }));
  end_ = end;
  uncommitted_.merge(added);
  if (const uint64_t whole = end_ / kFlushBytes * kFlushBytes; whole > flushing_) {
    // Only a hint: Commit learns of any error.
    sync_file_range(file_, flushing_, whole - flushing_, SYNC_FILE_RANGE_WRITE);
    flushing_ = whole;
  }
  return absl::OkStatus();
}

absl::Status ChunkFile::Commit() {
  absl::MutexLock one_at_a_time(commit_mu_);
  Database::Batch batch(database_);
  uint64_t end = 0;
  {
    absl::MutexLock lock(mu_);
    if (!failure_.ok() || uncommitted_.empty()) return failure_;
    for (const auto& [key, place] : uncommitted_)
      batch.PutChunkEntry(key, place.SerializeAsString());
    end = committed_ = end_;
  }
  if (fdatasync(file_) != 0) {
    // The system reports this once, and then treats the pages as written.
    absl::Status failure = Failed("sync", Path(database_, run_));
    absl::MutexLock lock(mu_);
    return failure_ = std::move(failure);
  }
  if (const uint64_t whole = end / kFlushBytes * kFlushBytes; whole > cached_) {
    recent_.Add(Path(database_, run_), cached_, whole - cached_);
    cached_ = whole;
  }
  ABSL_RETURN_IF_ERROR(deleted_.UnlessDeleted(run_, [&] { return database_.Write(batch); }));
  absl::MutexLock lock(mu_);
  absl::erase_if(uncommitted_, [end](const auto& entry) { return entry.second.offset() < end; });
  return absl::OkStatus();
}

bool ChunkFile::broken() const {
  absl::MutexLock lock(mu_);
  return !failure_.ok();
}

ChunkReader::~ChunkReader() {
  if (file_ >= 0) close(file_);
}

std::string ChunkReader::path() const { return Path(database_, run_); }

absl::StatusOr<stored::Place> ChunkReader::Find(std::string_view digest) const {
  ABSL_ASSIGN_OR_RETURN(const std::string entry,
                        database_.GetChunkEntry(keys::ChunkPlace(run_, digest)));
  return ParseStored<stored::Place>(entry);
}

absl::StatusOr<absl::Cord> ChunkReader::Read(std::string_view digest) {
  std::optional<uint64_t> offset;
  absl::StatusOr<absl::Cord> bytes = Fetch(digest, offset);
  if (absl::IsDataLoss(bytes.status()) && on_damage_) {
    on_damage_({run_, digest, offset, bytes.status().message()});
  }
  return bytes;
}

absl::StatusOr<absl::Cord> ChunkReader::Fetch(std::string_view digest,
                                              std::optional<uint64_t>& offset) {
  const absl::StatusOr<stored::Place> found = Find(digest);
  if (found.ok()) {
    offset = found->offset();
    absl::StatusOr<absl::Cord> bytes = ReadAt(*found, digest);
    // It may have been removed since it was found.
    if (bytes.ok() || !absl::IsNotFound(Find(digest).status())) return bytes;
  } else if (!absl::IsNotFound(found.status())) {
    return found.status();
  }
  ABSL_ASSIGN_OR_RETURN(const ChunkState state, StateOfChunk(database_, run_, digest));
  if (state == ChunkState::kRemoved) return absl::NotFoundError(kTensorsRemoved);
  return IsMarkedDamaged(database_, run_, digest) ? absl::DataLossError(kChunkIsMissing)
                                                  : absl::NotFoundError(kChunkIsMissing);
}

absl::StatusOr<absl::Cord> ChunkReader::ReadAt(const stored::Place& place,
                                               std::string_view digest) {
  if (file_ < 0) file_ = open(path().c_str(), O_RDONLY | O_CLOEXEC);
  if (file_ < 0) return FailedToRead("open", path());
  const size_t size = std::min<size_t>(place.size(), kChunkBytes);
  auto buffer = std::make_unique_for_overwrite<char[]>(size);
  const ssize_t got = pread(file_, buffer.get(), size, place.offset());
  if (got < 0) return FailedToRead("read", path());
  const std::string_view bytes(buffer.get(), got);
  if (View(DigestOf(bytes)) != digest) {
    return absl::DataLossError(
        absl::StrCat("the store: ", path(),
                     bytes.size() < size ? " is cut short before byte " : " is damaged at byte ",
                     place.offset() + (bytes.size() < size ? size : 0)));
  }
  return absl::MakeCordFromExternal(bytes, [keep = std::move(buffer)] {});
}

}  // namespace probe
