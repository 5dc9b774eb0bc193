// Every change to the store. Each keeps calls, results, tallies and the queue in step.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "probe/v1/ingest.pb.h"
#include "server/store/chunk_file.h"
#include "server/store/known_verdicts.h"
#include "server/store/reader.h"
#include "server/store/tally.h"

namespace probe {

// Thread-safe. There is one for a database.
class StoreWriter {
 public:
  // `database` and `reader` must outlive it. See RecentWrites for `cached_bytes`.
  static absl::StatusOr<std::unique_ptr<StoreWriter>> Create(Database& database,
                                                             const StoreReader& reader,
                                                             uint64_t cached_bytes = 0);

  // Finds the attempt that has the hello's token, or starts one, and the run too if it is new.
  absl::StatusOr<AttemptKey> OpenAttempt(const v1::Hello& hello);

  // Stores the entries of a valid batch that are beyond the attempt's position, and queues the
  // calls that get verdicts. Its chunks must have been committed already. Uses up `batch`.
  // InvalidArgument for an undefined name or a repeated sequence number.
  absl::Status Append(const AttemptKey& key, v1::Batch& batch);

  // Makes all that has been written durable.
  absl::Status Sync() { return database_.Sync(); }

  // Numbers the order, and keeps it for the attempts that are `connected`, can obey, and are of its
  // ranks. Returns how many ranks that is.
  absl::StatusOr<uint32_t> GiveOrder(uint32_t run, v1::Control order,
                                     absl::FunctionRef<bool(const AttemptKey&)> connected);

  // The operators of which a call in the run has the verdict `fail`.
  absl::StatusOr<std::set<std::string>> FailedOps(uint32_t run);

  // The same for all who hold it at one time.
  absl::StatusOr<std::shared_ptr<ChunkFile>> ChunkFileOf(uint32_t run);

  // Append gives a call its verdict at once if it is here. Clear it before Requeue.
  KnownVerdicts& known_verdicts() { return known_verdicts_; }

  struct Judged {
    uint64_t ticket = 0;
    uint32_t run = 0;
    v1::Result pending;  // From StoreReader::Describe.
    v1::Verdict verdict;
  };
  // Takes the calls off the queue. Each ticket may be given once. Uses up `verdicts`.
  absl::Status RecordVerdicts(std::span<Judged> verdicts);

  // Keeps `run`, drops its verdicts and queues those calls again; returns how many. No verdict of
  // the run may be recorded meanwhile.
  absl::StatusOr<uint64_t> Requeue(const stored::Run& run);

 private:
  struct Change {
    explicit Change(const Database& database) : batch(database) {}
    Database::Batch batch;
    TallyChanges tallies;
  };

  StoreWriter(Database& database, const StoreReader& reader, uint64_t cached_bytes,
              stored::Counters counters)
      : database_(database),
        reader_(reader),
        recent_writes_(cached_bytes),
        counters_(std::move(counters)) {}

  absl::Status PutDictionary(const AttemptKey& key, const v1::Dictionary& dictionary);
  void Enqueue(uint32_t run, const v1::Result& pending, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Takes a pending row, and leaves it with the verdict.
  void AddVerdict(uint32_t run, v1::Result& row, const v1::Verdict& verdict, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status Commit(Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Database& database_;
  const StoreReader& reader_;
  KnownVerdicts known_verdicts_;
  RecentWrites recent_writes_;
  absl::Mutex files_mu_;
  absl::flat_hash_map<uint32_t, std::weak_ptr<ChunkFile>> files_ ABSL_GUARDED_BY(files_mu_);
  absl::Mutex mu_;
  stored::Counters counters_ ABSL_GUARDED_BY(mu_);
  // By run; read from the tallies when first asked for.
  absl::flat_hash_map<uint32_t, std::set<std::string>> failed_ops_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
