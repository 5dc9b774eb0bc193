// The part of StoreWriter that serves the comparison of ranks.
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/record/verdict.h"
#include "server/store/writer.h"

namespace probe {

using keys::Table;

void StoreWriter::MarkDue(uint32_t run, uint64_t step, Change& change) {
  change.batch.Put(keys::Step(Table::kDue, run, step), absl::StrCat(++steps_marked_));
}

void StoreWriter::OpenStep(const AttemptKey& key, uint64_t step, const stored::Attempt& record,
                           Change& change) {
  // A call that the rank has not made in its last step by now, it never will.
  if (step > record.last_step()) MarkDue(key.run, record.last_step(), change);
  change.batch.Put(keys::Shared({key, 0}, step), "");
}

void StoreWriter::IndexShared(const CallKey& key, uint64_t step, Change& change) {
  change.batch.Put(keys::Shared(key, step), "");
  MarkDue(key.attempt.run, step, change);
}

absl::Status StoreWriter::ReviseVerdict(const AttemptKey& key, const v1::Call& call,
                                        const v1::Verdict& verdict,
                                        absl::FunctionRef<bool(const v1::Verdict&)> supersedes) {
  ABSL_ASSIGN_OR_RETURN(v1::Result row, reader_.Describe(key, call));
  absl::MutexLock lock(mu_);
  if (deleted_.Has(key.run)) return RunWasDeleted();
  ABSL_ASSIGN_OR_RETURN(*row.mutable_verdict(), reader_.Verdict({key, call.sequence()}));
  if (row.verdict().outcome() == v1::OUTCOME_PENDING || !supersedes(row.verdict()))
    return absl::OkStatus();
  Change change(database_);
  v1::Verdict revised = verdict;
  ABSL_ASSIGN_OR_RETURN(const Hold hold, HoldIfDamaged({key, call.sequence()}, revised, change));
  if (IsFinding(revised.outcome()) || hold != Hold::kNone) EndWatchOf(key.run);
  change.batch.Delete(keys::Result(key.run, row));
  change.tallies.Remove(key.run, row);
  AddVerdict(key.run, row, revised, change);
  return Commit(change);
}

absl::Status StoreWriter::ClearDue(uint32_t run, uint64_t step, std::string_view mark) {
  absl::MutexLock lock(mu_);
  const std::string key = keys::Step(Table::kDue, run, step);
  if (database_.Get(key).value_or("") != mark) return absl::OkStatus();
  Database::Batch batch(database_);
  batch.Delete(key);
  return database_.Write(batch);
}

absl::Status StoreWriter::NoteReplicasCompared(uint32_t run) {
  Database::Batch batch(database_);
  batch.Put(keys::Prefix(Table::kReplicasCompared, run), "");
  return deleted_.UnlessDeleted(run, [&] { return database_.Write(batch); });
}

}  // namespace probe
