// Tensors' bytes. Each run has one file that only grows, and the database says where in it each
// chunk lies. A chunk is thus written to disk once, where the database would write it twice.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/store/damage.h"
#include "server/store/database.h"
#include "server/store/deleted_runs.h"
#include "server/store/disk_guard.h"
#include "stored.pb.h"

namespace probe {

std::string ChunkFolder(const std::string& store);
std::string ChunkPath(const std::string& store, uint32_t run);

// Whether the file system can free a part of the run's file.
bool CanFreeBytes(const Database& database, uint32_t run);
// Frees what lies between the run's chunks, up to `end`, where a committed chunk once ended.
absl::Status FreeUnnamedBytes(const Database& database, uint32_t run, uint64_t end);

// Leaves only the chunks written last in the system's page cache, where workers soon look for them.
// Without it the store would in time push all else out of the host's memory, and every write would
// go to a cold page. Thread-safe.
class RecentWrites {
 public:
  explicit RecentWrites(uint64_t max_bytes) : max_bytes_(max_bytes) {}

  // Takes bytes that are on disk, and lets go of the oldest.
  void Add(std::string path, uint64_t offset, uint64_t size);

 private:
  struct Range {
    std::string path;
    uint64_t offset;
    uint64_t size;
  };
  const uint64_t max_bytes_;
  absl::Mutex mu_;
  std::deque<Range> ranges_ ABSL_GUARDED_BY(mu_);
  uint64_t bytes_ ABSL_GUARDED_BY(mu_) = 0;
};

// Adds to one run's file. Thread-safe; a run must have only one that is not broken.
class ChunkFile {
 public:
  // What the files of a store share. It must outlive them.
  struct Shared {
    Database& database;
    RecentWrites& recent;
    DiskGuard& disk;
    const DeletedRuns& deleted;
    const DamageListener& on_damage;
  };
  static absl::StatusOr<std::shared_ptr<ChunkFile>> Open(const Shared& shared, uint32_t run);
  ~ChunkFile();

  // Writes those chunks that the run does not have, or has damaged: it reads each one that is
  // stored already. They may not be readable until Commit.
  // ResourceExhausted if the store is full; only uploads are held to its limits.
  enum class Source { kUpload, kQuery };
  absl::Status Put(std::span<const v1::Chunk* const> chunks, Source source = Source::kUpload);

  // Syncs all that has been put, and only then enters it in the database. So whatever is written
  // there afterwards never names bytes that a power cut could take.
  absl::Status Commit();

  // A sync has failed, so what was put since the last Commit is lost, and every call now fails.
  bool broken() const;

  // Notified when it has been destroyed, which may take a last commit.
  std::shared_ptr<const absl::Notification> closed() const { return closed_; }

 private:
  ChunkFile(const Shared& shared, uint32_t run, int file, uint64_t size)
      : database_(shared.database),
        recent_(shared.recent),
        disk_(shared.disk),
        deleted_(shared.deleted),
        on_damage_(shared.on_damage),
        run_(run),
        file_(file),
        cached_(size),
        end_(size),
        flushing_(size),
        committed_(size),
        syncer_([this] { SyncAhead(); }) {}

  // Appends the chunks to the file. If `repeated` is not null, those that the database has a place
  // for are added to it instead.
  absl::Status Write(std::span<const v1::Chunk* const> chunks, Source source,
                     std::vector<const v1::Chunk*>* repeated);
  // Commits whenever enough has been put, so that nobody has to wait for much of it.
  void SyncAhead();

  Database& database_;
  RecentWrites& recent_;
  DiskGuard& disk_;
  const DeletedRuns& deleted_;
  const DamageListener& on_damage_;
  const uint32_t run_;
  const int file_;
  absl::Mutex commit_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  uint64_t cached_ ABSL_GUARDED_BY(commit_mu_);  // Bytes before this are known to `recent_`.
  mutable absl::Mutex mu_;
  uint64_t end_ ABSL_GUARDED_BY(mu_);
  uint64_t flushing_ ABSL_GUARDED_BY(mu_);  // Bytes before this are on their way to the disk.
  absl::flat_hash_map<std::string, stored::Place> uncommitted_ ABSL_GUARDED_BY(mu_);  // By key.
  uint64_t committed_ ABSL_GUARDED_BY(mu_);  // Where the last commit, done or tried, ended.
  absl::Status failure_ ABSL_GUARDED_BY(mu_);
  bool closing_ ABSL_GUARDED_BY(mu_) = false;
  const std::shared_ptr<absl::Notification> closed_ = std::make_shared<absl::Notification>();
  std::thread syncer_;
};

// Reads one run's chunks. Not thread-safe.
class ChunkReader {
 public:
  ChunkReader(const Database& database, uint32_t run, DamageListener on_damage = nullptr)
      : database_(database), run_(run), on_damage_(std::move(on_damage)) {}
  ChunkReader(const ChunkReader&) = delete;
  ChunkReader& operator=(const ChunkReader&) = delete;
  ~ChunkReader();

  // NotFound, saying why, if the run has no such chunk; DataLoss if the file no longer holds it,
  // and then `on_damage` has been told.
  absl::StatusOr<absl::Cord> Read(std::string_view digest);

  // For those who read the file themselves. NotFound for a chunk that is not in it.
  absl::StatusOr<stored::Place> Find(std::string_view digest) const;
  std::string path() const;

 private:
  // Sets `offset` if the chunk has a place in the file.
  absl::StatusOr<absl::Cord> Fetch(std::string_view digest, std::optional<uint64_t>& offset);
  absl::StatusOr<absl::Cord> ReadAt(const stored::Place& place, std::string_view digest);

  const Database& database_;
  const uint32_t run_;
  const DamageListener on_damage_;
  int file_ = -1;
};

}  // namespace probe
