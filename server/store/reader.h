// Reads the store.
#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "query/engine/ticket_times.h"
#include "server/store/damage.h"
#include "server/store/database.h"
#include "server/store/keys.h"
#include "stored.pb.h"

namespace probe {

v1::Verdict PendingVerdict();

// Thread-safe. A missing run, call or chunk is NotFound, in words fit for a user.
class StoreReader {
 public:
  explicit StoreReader(const Database& database, DamageListener on_damage = nullptr)
      : database_(database), on_damage_(std::move(on_damage)) {}

  // The job that a name means: the run's latest, or for "NAME@JOB" that job.
  absl::StatusOr<stored::Run> FindRun(std::string_view name) const;
  // All the jobs of the run, the latest first, or for "NAME@JOB" that job alone. Never empty.
  absl::StatusOr<std::vector<stored::Run>> FindJobs(std::string_view name) const;
  // The same for a run's own name, and empty if there is no such run.
  absl::StatusOr<std::vector<stored::Run>> JobsOfRun(std::string_view run) const;
  absl::StatusOr<stored::Run> RunWithId(uint32_t id) const;
  // Up to `limit` jobs of all runs, from the ListingKey `first` on.
  absl::StatusOr<std::vector<stored::Run>> Runs(std::string_view first, size_t limit) const;
  absl::StatusOr<stored::Attempt> Attempt(const AttemptKey& key) const;
  absl::StatusOr<std::vector<stored::Attempt>> Attempts(uint32_t run) const;

  // Empty if retention has not touched the run.
  absl::StatusOr<stored::Removals> Removals(uint32_t run) const;
  // On the disk.
  uint64_t RunBytes(uint32_t run) const;

  // With the text of its names.
  absl::StatusOr<v1::Call> Call(const CallKey& key) const;
  // Pending if it has none yet.
  absl::StatusOr<v1::Verdict> Verdict(const CallKey& key) const;
  absl::StatusOr<v1::Frame> Frame(const AttemptKey& key, uint32_t id) const;
  // Innermost frame first.
  absl::StatusOr<std::vector<v1::Frame>> Stack(const AttemptKey& key, uint32_t frame) const;

  // Fills in the text of the call's names. InvalidArgument if one is not defined.
  absl::Status Resolve(const AttemptKey& key, v1::Call& call) const;
  // Likewise, but fills in only what Describe needs of a call that gets a verdict. Of any other it
  // checks the stack instead, as Describe would.
  absl::Status Check(const AttemptKey& key, v1::Call& call) const;
  // The row of a resolved call, with a pending verdict if it is to get one.
  absl::StatusOr<v1::Result> Describe(const AttemptKey& key, const v1::Call& call) const;

  absl::StatusOr<QueueTickets> QueueEnds() const;

  // Passes the chunks on in groups that fit a message, until `take` returns false. The chunks
  // before one that cannot be read are passed on before the error is returned.
  using Chunks = google::protobuf::RepeatedPtrField<v1::Chunk>;
  absl::Status ReadChunks(uint32_t run, std::string_view digests,
                          absl::FunctionRef<bool(Chunks&)> take) const;

  const Database& database() const { return database_; }
  // For whoever reads this store's chunks by other means than ReadChunks.
  const DamageListener& on_damage() const { return on_damage_; }

 private:
  template <typename Message, typename Wanted>
  absl::Status ResolveNames(const AttemptKey& key, Message& message, Wanted wanted) const;
  absl::StatusOr<std::string> Source(const AttemptKey& key, uint32_t frame) const;
  // Valid until the next call.
  absl::StatusOr<const std::string*> Text(const AttemptKey& key, uint32_t name) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  using Cache = absl::flat_hash_map<std::pair<AttemptKey, uint32_t>, std::string>;
  const std::string& Keep(Cache& cache, const Cache::key_type& key, std::string text) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const Database& database_;
  const DamageListener on_damage_;
  mutable absl::Mutex mu_;
  // Names, and the source lines of frames. Neither ever changes.
  mutable Cache names_ ABSL_GUARDED_BY(mu_);
  mutable Cache sources_ ABSL_GUARDED_BY(mu_);
  mutable size_t cached_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  // It only rises; looking from here passes over no more deleted keys than need be.
  mutable std::atomic<uint64_t> oldest_pending_ = 0;
};

// Gives a result that has just got its verdict the module and the source line that that names.
void PlaceFinding(v1::Result& result);

}  // namespace probe
