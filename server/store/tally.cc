#include "server/store/tally.h"

#include "server/store/keys.h"

namespace probe {
namespace {

void Count(const v1::Result& result, stored::Tally& tally) {
  const v1::Verdict& verdict = result.verdict();
  tally.set_arithmetic(tally.arithmetic() + result.arithmetic());
  tally.set_calls(tally.calls() + 1);
  tally.set_views(tally.views() +
                  (verdict.view() && verdict.outcome() == v1::OUTCOME_PASS ? 1 : 0));
  tally.set_accepted(tally.accepted() + (verdict.accepted() ? 1 : 0));
  tally.set_max_score(std::max(tally.max_score(), verdict.score()));
}

void KeepEarlier(const v1::Result& result, stored::Tally& tally) {
  if (!tally.has_first() || Earlier(result, tally.first())) *tally.mutable_first() = result;
}

}  // namespace

stored::Tally TallyOf(const v1::Result& result) {
  stored::Tally tally;
  Count(result, tally);
  KeepEarlier(result, tally);
  return tally;
}

void Merge(const stored::Tally& from, stored::Tally& into) {
  into.set_calls(into.calls() + from.calls());
  into.set_arithmetic(into.arithmetic() + from.arithmetic());
  into.set_views(into.views() + from.views());
  into.set_accepted(into.accepted() + from.accepted());
  into.set_max_score(std::max(into.max_score(), from.max_score()));
  if (from.has_first()) KeepEarlier(from.first(), into);
}

void TallyChanges::Add(uint32_t run, const v1::Result& result) {
  stored::Tally& added = changes_[keys::Tally(run, result)].added;
  Count(result, added);
  KeepEarlier(result, added);
}

void TallyChanges::Remove(uint32_t run, const v1::Result& result) {
  Count(result, changes_[keys::Tally(run, result)].removed);
}

absl::Status TallyChanges::AddTo(Database::Batch& batch, const Database& database) const {
  for (const auto& [key, change] : changes_) {
    stored::Tally tally;
    absl::Status status = database.Get(key, tally);
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    Merge(change.added, tally);
    tally.set_calls(tally.calls() - change.removed.calls());
    // A store of an earlier release has totals without it.
    tally.set_arithmetic(std::max(0.0, tally.arithmetic() - change.removed.arithmetic()));
    tally.set_views(tally.views() - change.removed.views());
    tally.set_accepted(tally.accepted() - change.removed.accepted());
    if (tally.calls() == 0) {
      batch.Delete(key);
    } else {
      batch.Put(key, tally);
    }
  }
  return absl::OkStatus();
}

}  // namespace probe
