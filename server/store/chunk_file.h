// Tensors' bytes. Each run has one file that only grows, and the database says where in it each
// chunk lies. A chunk is thus written to disk once, where the database would write it twice.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "server/store/database.h"
#include "stored.pb.h"

namespace probe {

// Adds to one run's file. Thread-safe; a run must have only one that is not broken.
class ChunkFile {
 public:
  // `database` must outlive it.
  static absl::StatusOr<std::shared_ptr<ChunkFile>> Open(Database& database, uint32_t run);
  ~ChunkFile();

  // Writes those chunks that the run does not have. They cannot be read until Commit.
  absl::Status Put(std::span<const v1::Chunk* const> chunks);

  // Syncs all that has been put, and only then enters it in the database. So whatever is written
  // there afterwards never names bytes that a power cut could take.
  absl::Status Commit();

  // A sync has failed, so what was put since the last Commit is lost, and every call now fails.
  bool broken() const;

 private:
  ChunkFile(Database& database, uint32_t run, int file, uint64_t size)
      : database_(database), run_(run), file_(file), end_(size), flushing_(size) {}

  Database& database_;
  const uint32_t run_;
  const int file_;
  absl::Mutex commit_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  mutable absl::Mutex mu_;
  uint64_t end_ ABSL_GUARDED_BY(mu_);
  uint64_t flushing_ ABSL_GUARDED_BY(mu_);  // Bytes before this are on their way to the disk.
  absl::flat_hash_map<std::string, stored::Place> uncommitted_ ABSL_GUARDED_BY(mu_);  // By key.
  absl::Status failure_ ABSL_GUARDED_BY(mu_);
};

// Reads one run's chunks. Not thread-safe.
class ChunkReader {
 public:
  ChunkReader(const Database& database, uint32_t run) : database_(database), run_(run) {}
  ChunkReader(const ChunkReader&) = delete;
  ChunkReader& operator=(const ChunkReader&) = delete;
  ~ChunkReader();

  // NotFound if the run has no such chunk; DataLoss if the file no longer holds it.
  absl::StatusOr<absl::Cord> Read(std::string_view digest);

  // For those who read the file themselves. NotFound for a chunk that is not in it.
  absl::StatusOr<stored::Place> Find(std::string_view digest) const;
  std::string path() const;

 private:
  const Database& database_;
  const uint32_t run_;
  int file_ = -1;
};

}  // namespace probe
