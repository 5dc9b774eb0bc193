// Every change to the store. Each keeps calls, results, tallies and the queue in step.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "probe/v1/ingest.pb.h"
#include "server/store/chunk_file.h"
#include "server/store/chunk_index.h"
#include "server/store/known_verdicts.h"
#include "server/store/monitoring_index.h"
#include "server/store/notices.h"
#include "server/store/reader.h"
#include "server/store/tally.h"

namespace probe {

// Thread-safe. There is one for a database. An upload meets ResourceExhausted while the store is
// full, and Aborted if its run is deleted under it.
class StoreWriter {
 public:
  // `database` and `reader` must outlive it. See RecentWrites for `cached_bytes`.
  static absl::StatusOr<std::unique_ptr<StoreWriter>> Create(Database& database,
                                                             const StoreReader& reader,
                                                             uint64_t cached_bytes = 0,
                                                             DiskLimits limits = {});

  // Finds the attempt that has the hello's token, or starts one, and its job too if that is new.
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

  // Each verdict `fail` is noted there, in the same write.
  Notices& notices() { return notices_; }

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
  // Takes the calls off the queue. Each ticket may be given once. Uses up `verdicts`. A call that
  // was skipped for damage gets back the verdict that a recheck took from it, if there is one, and
  // is queued again when the damage is healed.
  absl::Status RecordVerdicts(std::span<Judged> verdicts);

  // Replaces the verdict of a resolved call, if it has one and `supersedes` says so of it.
  // A skip for damage is treated as in RecordVerdicts.
  absl::Status ReviseVerdict(const AttemptKey& key, const v1::Call& call,
                             const v1::Verdict& verdict,
                             absl::FunctionRef<bool(const v1::Verdict&)> supersedes);
  // Changes whenever a step becomes due to have its ranks compared.
  uint64_t steps_marked() const { return steps_marked_; }
  // Says that they have been, unless the step's mark is no longer `mark`.
  absl::Status ClearDue(uint32_t run, uint64_t step, std::string_view mark);
  // Records that a weight of the run has been compared with its replicas.
  absl::Status NoteReplicasCompared(uint32_t run);

  // Changes whenever a step becomes due to have its readings compared among peers. The step's mark
  // is this number, which is the time in nanoseconds.
  int64_t last_peer_mark();
  // Adds those of the alerts that are new, and says that the step has been compared, unless its
  // mark is no longer `mark`.
  absl::Status RecordRankOutliers(uint32_t run, uint64_t step, std::string_view mark,
                                  std::span<const KeyedAlert> alerts);

  // Keeps `run`, drops its verdicts and queues those calls again; returns how many. No verdict of
  // the run may be recorded meanwhile. A call whose tensors were removed keeps its verdict, and is
  // counted in `kept`.
  absl::StatusOr<uint64_t> Requeue(const stored::Run& run, uint64_t* kept = nullptr);

  // Logs a damaged chunk and marks it, unless it is marked already. This is the reader's listener.
  void NoteDamage(const DamagedChunk& chunk) ABSL_LOCKS_EXCLUDED(mu_);
  // Whom a job's chunks may heal. A digest is no defence against a forger, so only an admin's
  // chunks reach the jobs of other names.
  enum class Reach { kSameName, kAllRuns };
  // Says that the job `source` may have sound copies of these chunks, of which `digests` has 16
  // bytes each. Each job within `reach` that has one of them marked, `source` too, gets the copy
  // and loses the mark, and its calls that waited are queued. A failure is only logged.
  void HealFrom(uint32_t source, std::string_view digests, Reach reach = Reach::kSameName)
      ABSL_LOCKS_EXCLUDED(mu_);

  DiskGuard& disk() { return disk_; }

  // Nothing is written to a run that is among these, and its verdicts are dropped.
  DeletedRuns& deleted() { return deleted_; }
  // Takes such a run out of the database, durably. It may be repeated.
  absl::Status EraseRun(uint32_t run);

  // For retention, one run at a time: it calls Watch, chooses chunks from a snapshot that it takes
  // afterwards, removes them, and frees them. Watch(0) ends the watch.
  void Watch(uint32_t run);
  // Spares those that a call has named since Watch, and returns the bytes of the rest. Aborted if
  // a verdict may have changed since.
  absl::StatusOr<uint64_t> RemoveChunks(uint32_t run, std::span<const PlacedChunk> chunks);
  // Also those that were removed before a crash.
  absl::Status FreeRemovedChunks(uint32_t run);

 private:
  friend class Migration;
  using SeriesSet = absl::flat_hash_set<std::pair<uint32_t, uint64_t>>;  // Runs and series.
  struct Change {
    explicit Change(const Database& database) : batch(database) {}
    Database::Batch batch;
    TallyChanges tallies;
    SeriesSet described;
    Notices::Found failures;
  };

  StoreWriter(Database& database, const StoreReader& reader, uint64_t cached_bytes,
              DiskLimits limits, stored::Counters counters)
      : database_(database),
        reader_(reader),
        recent_writes_(cached_bytes),
        disk_(database, limits),
        deleted_(database.folder()),
        counters_(std::move(counters)) {}

  absl::Status PutDictionary(const AttemptKey& key, const v1::Dictionary& dictionary);
  void Enqueue(uint32_t run, const v1::Result& pending, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Drops the call's `verdict` and queues the call. Returns false instead if retention has removed
  // its tensors, which is looked up only if the run may have been `thinned`.
  absl::StatusOr<bool> RequeueCall(const CallKey& key, const v1::Verdict& verdict, bool thinned,
                                   Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // kWorthRetrying: no chunk of the call is marked, so it may have been healed since it was read.
  // That is said once for a call.
  enum class Hold { kNone, kHeld, kWorthRetrying };
  // If `verdict` is a skip for damage, notes that the call waits to be healed, and puts the call's
  // earlier verdict, if it has one, in the place of `verdict`.
  absl::StatusOr<Hold> HoldIfDamaged(const CallKey& key, v1::Verdict& verdict, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void NoteDamageLocked(const DamagedChunk& chunk) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status HealRun(uint32_t run, uint32_t source, std::string_view digests);
  // Queues the calls that are held for the chunk, and removes its mark.
  absl::Status ReleaseHeldCalls(uint32_t run, std::string_view digest);
  // Takes a pending row, and leaves it with the verdict.
  void AddVerdict(uint32_t run, v1::Result& row, const v1::Verdict& verdict, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // These three keep the index from which ranks are compared. `record` is as before the step.
  void OpenStep(const AttemptKey& key, uint64_t step, const stored::Attempt& record,
                Change& change);
  void IndexShared(const CallKey& key, uint64_t step, Change& change);
  void MarkDue(uint32_t run, uint64_t step, Change& change);
  // `call` is resolved, and `bytes` are as it came.
  absl::Status AddMonitoring(const AttemptKey& key, const v1::Call& call, std::string_view bytes,
                             const MonitoringIndex& index, stored::Attempt& record, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void AddAlert(uint32_t run, const KeyedAlert& keyed, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Once the change is written.
  void NoteDescribed(const Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status Commit(Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void NoteChunks(uint32_t run, const v1::Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void EndWatchOf(uint32_t run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // For a call that was judged elsewhere, and so had its tensors once.
  absl::Status MarkAbsentChunksRemoved(uint32_t run, const v1::Call& call, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  struct OpenFile {
    std::weak_ptr<ChunkFile> file;
    std::shared_ptr<const absl::Notification> closed;
  };
  struct Watched {
    uint32_t run = 0;
    absl::flat_hash_set<std::string> named;
  };

  Database& database_;
  const StoreReader& reader_;
  KnownVerdicts known_verdicts_;
  // It begins at the time, so that a restart does not repeat a mark.
  std::atomic<uint64_t> steps_marked_ = absl::GetCurrentTimeNanos();
  RecentWrites recent_writes_;
  DiskGuard disk_;
  DeletedRuns deleted_;
  Notices notices_{database_, deleted_};
  absl::Mutex files_mu_;
  absl::flat_hash_map<uint32_t, OpenFile> files_ ABSL_GUARDED_BY(files_mu_);
  absl::Mutex mu_;
  stored::Counters counters_ ABSL_GUARDED_BY(mu_);
  Watched watched_ ABSL_GUARDED_BY(mu_);
  SeriesSet described_ ABSL_GUARDED_BY(mu_);  // Known to be in the table of series.
  int64_t last_peer_mark_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace probe
