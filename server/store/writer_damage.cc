// The part of StoreWriter that keeps verdicts safe from damaged chunks, and heals those chunks.
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/log.h"
#include "server/store/jobs.h"
#include "server/store/writer.h"

namespace probe {
namespace {

using keys::Table;

constexpr size_t kReleasePage = 2000;

// A call is held under this digest if none of its own chunks is marked. A collective is, when the
// damaged tensor is another rank's. It is judged again whenever any chunk of the run is healed.
constexpr Digest kAnyChunk = {};

void LogAbout(const StoreReader& reader, uint32_t run, Level level, std::string_view event,
              std::string_view text) {
  const stored::Run job = reader.RunWithId(run).value_or(stored::Run());
  LogSparingly(level, event,
               absl::StrCat("run \"", job.name(), "\" (job ", JobIdOf(job), "): ", text),
               {{"run", job.name()}, {"job", JobIdOf(job)}});
}

// Whether the database still leads to the bytes that were found damaged. Since the read, the chunk
// may have been replaced, or removed by retention.
bool IsCurrent(const Database& database, const DamagedChunk& chunk) {
  const absl::StatusOr<stored::Place> place = ChunkReader(database, chunk.run).Find(chunk.digest);
  if (place.ok()) return place->offset() == chunk.offset;
  const absl::StatusOr<ChunkState> state = StateOfChunk(database, chunk.run, chunk.digest);
  return !state.ok() || *state != ChunkState::kRemoved;
}

}  // namespace

void StoreWriter::NoteDamage(const DamagedChunk& chunk) {
  absl::MutexLock lock(mu_);
  NoteDamageLocked(chunk);
}

void StoreWriter::NoteDamageLocked(const DamagedChunk& chunk) {
  Database::Batch batch(database_);
  if (deleted_.Has(chunk.run) || IsMarkedDamaged(database_, chunk.run, chunk.digest) ||
      !IsCurrent(database_, chunk)) {
    return;
  }
  absl::Status marked = MarkDamaged(database_, chunk, batch);
  if (marked.ok()) marked = database_.Write(batch);
  LogAbout(reader_, chunk.run, Level::kError, "chunk_damaged",
           absl::StrCat("a stored tensor is damaged: ", chunk.problem,
                        marked.ok() ? "" : "; this cannot be recorded: ", marked.message()));
}

absl::StatusOr<StoreWriter::Hold> StoreWriter::HoldIfDamaged(const CallKey& key,
                                                             v1::Verdict& verdict, Change& change) {
  const bool damaged = verdict.skip() == v1::SKIP_DAMAGED;
  if (!damaged && verdict.skip() != v1::SKIP_NO_DATA) return Hold::kNone;
  v1::Verdict earlier;
  const bool had_verdict = database_.Get(keys::Call(Table::kEarlierVerdict, key), earlier).ok();
  // A call that has been replayed had all its chunks, so the lack of one is damage too.
  const bool replayed = had_verdict && !earlier.outputs().empty();
  if (!damaged && !replayed) return Hold::kNone;

  const uint32_t run = key.attempt.run;
  const std::string call_key = keys::Call(Table::kCall, key);
  ABSL_ASSIGN_OR_RETURN(const v1::Call call, reader_.Call(key));
  Hold hold = Hold::kNone;
  ForEachDigest(call, [&](std::string_view digest) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (replayed && StateOfChunk(database_, run, digest).value_or(ChunkState::kUnknown) ==
                        ChunkState::kUnknown) {
      NoteDamageLocked({run, digest, std::nullopt, kChunkIsMissing});
    }
    if (!IsMarkedDamaged(database_, run, digest)) return;
    change.batch.Put(keys::Held(digest, key), call_key);
    hold = Hold::kHeld;
  });
  if (hold == Hold::kNone) {
    if (!damaged) return hold;
    const std::string held = keys::Held(View(kAnyChunk), key);
    hold = database_.Get(held).ok() ? Hold::kHeld : Hold::kWorthRetrying;
    change.batch.Put(held, call_key);
  }
  // Bytes are read only once the ranks' calls match, so an earlier mismatch no longer holds.
  if (had_verdict && earlier.cause() != v1::CAUSE_MISMATCHED_COLLECTIVE) verdict = earlier;
  return hold;
}

absl::Status StoreWriter::ReleaseHeldCalls(uint32_t run, std::string_view digest) {
  // A page at a time, so that ingest goes on.
  for (size_t count = kReleasePage; count == kReleasePage;) {
    absl::MutexLock lock(mu_);
    if (deleted_.Has(run)) return absl::OkStatus();
    Change change(database_);
    count = 0;
    const auto release = [&](std::string_view at, std::string_view call)
                             ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) -> absl::StatusOr<bool> {
      change.batch.Delete(at);
      const CallKey key = keys::ParseCall(call);
      ABSL_ASSIGN_OR_RETURN(const v1::Verdict verdict, reader_.Verdict(key));
      if (verdict.outcome() != v1::OUTCOME_PENDING) {
        EndWatchOf(run);
        ABSL_RETURN_IF_ERROR(RequeueCall(key, verdict, /*thinned=*/true, change).status());
      }
      return ++count < kReleasePage;
    };
    ABSL_RETURN_IF_ERROR(database_.Scan(keys::Held(run, digest), "", release));
    // The mark goes in the same write as the last call, so that no summary sees a verdict that was
    // kept for damage, and no damage.
    if (count < kReleasePage) {
      ABSL_RETURN_IF_ERROR(UnmarkDamaged(database_, run, {&digest, 1}, change.batch));
    }
    ABSL_RETURN_IF_ERROR(Commit(change));
  }
  return absl::OkStatus();
}

absl::Status StoreWriter::HealRun(uint32_t run, uint32_t source, std::string_view digests) {
  std::vector<std::string_view> sound;
  absl::flat_hash_set<std::string_view> seen;
  std::shared_ptr<ChunkFile> file;
  ChunkReader copies(database_, source);
  for (size_t at = 0; at < digests.size(); at += sizeof(Digest)) {
    const std::string_view digest = digests.substr(at, sizeof(Digest));
    if (!IsMarkedDamaged(database_, run, digest) || !seen.insert(digest).second) continue;
    const absl::StatusOr<absl::Cord> bytes = copies.Read(digest);
    if (!bytes.ok()) continue;
    sound.push_back(digest);
    if (source == run) continue;
    if (file == nullptr) {
      ABSL_ASSIGN_OR_RETURN(file, ChunkFileOf(run));
    }
    v1::Chunk chunk;
    chunk.set_digest(digest);
    chunk.set_data(*bytes);
    const v1::Chunk* const copy = &chunk;
    ABSL_RETURN_IF_ERROR(file->Put({&copy, 1}, ChunkFile::Source::kQuery));
  }
  if (sound.empty()) return absl::OkStatus();
  if (file != nullptr) ABSL_RETURN_IF_ERROR(file->Commit());
  ABSL_RETURN_IF_ERROR(ReleaseHeldCalls(run, View(kAnyChunk)));
  for (const std::string_view digest : sound) ABSL_RETURN_IF_ERROR(ReleaseHeldCalls(run, digest));
  LogAbout(reader_, run, Level::kInfo, "chunk_healed",
           absl::StrCat("healed ", Counted(sound.size(), "damaged chunk")));
  return absl::OkStatus();
}

void StoreWriter::HealFrom(uint32_t source, std::string_view digests, Reach reach) {
  if (digests.empty()) return;
  absl::StatusOr<std::vector<uint32_t>> runs;
  {
    absl::MutexLock lock(mu_);  // It waits for a mark that is being made.
    runs = DamagedRuns(database_);
  }
  if (!runs.ok() || runs->empty()) return;
  const auto name_of = [&](uint32_t run) {
    return reader_.RunWithId(run).value_or(stored::Run()).name();
  };
  const std::string name = name_of(source);
  for (const uint32_t run : *runs) {
    if (reach == Reach::kSameName && name_of(run) != name) continue;
    const absl::Status healed = HealRun(run, source, digests);
    if (healed.ok() || deleted_.Has(run)) continue;
    LogAbout(reader_, run, Level::kError, "store_trouble",
             absl::StrCat("a damaged chunk cannot be healed: ", healed.message()));
  }
}

}  // namespace probe
