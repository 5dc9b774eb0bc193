#include "server/admin/thinning.h"

#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "common/record/across_ranks.h"
#include "common/record/record.h"
#include "common/record/verdict.h"

namespace probe {
namespace {

// In one write, during which ingest waits.
constexpr size_t kRemovedAtOnce = 10'000;

// A chunk is held by the strongest claim of any call that names it.
enum class Claim { kUnnamed, kSpare, kWaiting, kFinding };
using Claims = absl::flat_hash_map<std::string_view, Claim>;  // By digest.

absl::StatusOr<Claim> ClaimOf(const StoreReader& reader, const CallKey& key, const v1::Call& call,
                              const Thinning::Calls* calls, uint64_t uncompared_step) {
  if (GetsVerdict(call)) {
    ABSL_ASSIGN_OR_RETURN(const v1::Verdict verdict, reader.Verdict(key));
    if (IsFinding(verdict.outcome())) return Claim::kFinding;
    if (verdict.outcome() == v1::OUTCOME_PENDING) return Claim::kWaiting;
  }
  if ((call.has_collective() || IsDTensorCall(call)) && call.step() >= uncompared_step)
    return Claim::kWaiting;
  const bool spare =
      calls != nullptr && key.sequence <= calls->up_to_sequence && call.step() < calls->before_step;
  return spare ? Claim::kSpare : Claim::kWaiting;
}

absl::Status FindClaims(const Database& snapshot, const Thinning& thinning, Claims& claims,
                        const std::atomic<bool>& stop) {
  const StoreReader reader(snapshot);
  std::map<AttemptKey, const Thinning::Calls*> by_attempt;
  for (const Thinning::Calls& calls : thinning.calls) by_attempt[calls.attempt] = &calls;
  ABSL_ASSIGN_OR_RETURN(const auto held, HeldCalls(snapshot, thinning.run));
  v1::Call call;
  std::vector<Claim*> named;
  return snapshot.Scan(keys::Prefix(keys::Table::kCall, thinning.run), "",
                       [&](std::string_view at, std::string_view value) -> absl::StatusOr<bool> {
                         if (stop) return absl::CancelledError("the server is stopping");
                         ABSL_RETURN_IF_ERROR(ParseStored(value, call));
                         named.clear();
                         ForEachDigest(call, [&](std::string_view digest) {
                           if (const auto found = claims.find(digest); found != claims.end())
                             named.push_back(&found->second);
                         });
                         if (named.empty()) return true;
                         const CallKey key = keys::ParseCall(at);
                         // It will be judged again if its damaged chunk is healed.
                         ABSL_ASSIGN_OR_RETURN(
                             const Claim claim,
                             held.contains(at) ? Claim::kFinding
                                               : ClaimOf(reader, key, call, by_attempt[key.attempt],
                                                         thinning.uncompared_step));
                         for (Claim* known : named) *known = std::max(*known, claim);
                         return true;
                       });
}

// Of the chunks from `offset` on, as many as are taken at once. Moves `offset` past them, and
// returns whether more may follow.
absl::StatusOr<bool> ThinPart(const Database& database, StoreWriter& writer,
                              const Thinning& thinning, const std::atomic<bool>& stop,
                              uint64_t& offset, Thinned& done) {
  writer.Watch(thinning.run);
  const absl::Cleanup end_watch = [&] { writer.Watch(0); };
  const std::unique_ptr<const Database> snapshot = database.Snapshot();
  ABSL_ASSIGN_OR_RETURN(const std::vector<PlacedChunk> chunks,
                        ChunksFrom(*snapshot, thinning.run, offset, thinning.chunks_at_once));
  if (chunks.empty()) return false;
  offset = chunks.back().end();
  Claims claims(chunks.size());
  for (const PlacedChunk& chunk : chunks) claims[View(chunk.digest)] = Claim::kUnnamed;
  ABSL_RETURN_IF_ERROR(FindClaims(*snapshot, thinning, claims, stop));

  for (auto chunk = chunks.begin();
       chunk != chunks.end() && done.removed_bytes < thinning.enough_bytes;) {
    std::vector<PlacedChunk> spare;
    uint64_t bytes = 0;
    for (; chunk != chunks.end() && spare.size() < kRemovedAtOnce &&
           done.removed_bytes + bytes < thinning.enough_bytes;
         ++chunk) {
      const Claim claim = claims[View(chunk->digest)];
      // The call that names an unnamed chunk may be on its way.
      if (claim == Claim::kWaiting || claim == Claim::kUnnamed) done.waiting_bytes += chunk->size;
      if (claim != Claim::kSpare) continue;
      spare.push_back(*chunk);
      bytes += chunk->size;
    }
    ABSL_ASSIGN_OR_RETURN(const uint64_t removed, writer.RemoveChunks(thinning.run, spare));
    done.removed_bytes += removed;
    done.waiting_bytes += bytes - removed;
  }
  // Those that have arrived since would keep a busy run going for ever.
  return chunks.size() == thinning.chunks_at_once;
}

}  // namespace

absl::StatusOr<Thinned> Thin(const Database& database, StoreWriter& writer,
                             const Thinning& thinning, const std::atomic<bool>& stop) {
  Thinned done;
  absl::StatusOr<bool> more = true;
  for (uint64_t offset = 0; more.value_or(false) && done.removed_bytes < thinning.enough_bytes;) {
    more = ThinPart(database, writer, thinning, stop, offset, done);
  }
  ABSL_RETURN_IF_ERROR(writer.FreeRemovedChunks(thinning.run));
  ABSL_RETURN_IF_ERROR(more.status());
  return done;
}

}  // namespace probe
