#include "server/admin/retention.h"

#include "absl/status/status_macros.h"
#include "common/base/quantities.h"
#include "common/record/verdict.h"
#include "server/log.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

AttemptKey KeyOf(uint32_t run, const stored::Attempt& record) {
  return {run, record.attempt().rank(), record.attempt().attempt()};
}

absl::Time LastWritten(const stored::Attempt& record) {
  return absl::FromUnixSeconds(record.updated_unix_seconds());
}

}  // namespace

absl::Status Surplus::Shed(DiskGuard& disk,
                           absl::FunctionRef<absl::StatusOr<bool>(size_t)> remove) const {
  uint64_t freed = 0;
  for (size_t i = 0; i < runs.size() && freed < bytes; ++i) {
    const uint64_t before = disk.Measure().used_bytes;
    ABSL_ASSIGN_OR_RETURN(const bool gone, remove(i));
    if (!gone) continue;
    // Uploads hide some of what was freed, and the estimate leaves out the log.
    freed += std::max(runs[i].bytes, before - std::min(before, disk.Measure().used_bytes));
  }
  return absl::OkStatus();
}

absl::Status Retention::Sweep(absl::Time now) {
  absl::Status status;
  const absl::Duration shortest = std::min(limits_.keep_tensors, limits_.keep_runs);
  if (shortest != absl::InfiniteDuration() &&
      absl::AbsDuration(now - aged_) >= std::min(shortest / 10, absl::Minutes(1))) {
    aged_ = now;
    status = ByAge(now);
  }
  if (limits_.keep_bytes > 0) status.Update(BySize(now));
  return status;
}

bool Retention::IsLive(uint32_t run, const stored::Attempt& attempt, absl::Time now) const {
  if (attempt.attempt().finished()) return false;
  const AttemptKey key = KeyOf(run, attempt);
  return store_.presence.Has(key) ||
         now - std::max({started_, store_.presence.Left(key), LastWritten(attempt)}) < kGrace;
}

absl::StatusOr<Retention::Run> Retention::Look(const stored::Run& record, absl::Time now) const {
  Run run{.record = record};
  ABSL_ASSIGN_OR_RETURN(run.attempts, store_.reader.Attempts(record.id()));
  run.written = absl::FromUnixSeconds(record.created_unix_seconds());
  for (const stored::Attempt& attempt : run.attempts) {
    run.written = std::max(run.written, LastWritten(attempt));
    run.live |= IsLive(record.id(), attempt, now);
  }
  ABSL_RETURN_IF_ERROR(store_.database.Scan(
      keys::Prefix(keys::Table::kTally, record.id()), "",
      [&](auto, std::string_view value) -> absl::StatusOr<bool> {
        ABSL_ASSIGN_OR_RETURN(const auto tally, ParseStored<stored::Tally>(value));
        const v1::Outcome outcome = tally.first().verdict().outcome();
        if (outcome == v1::OUTCOME_PENDING) run.pending += tally.calls();
        if (IsFinding(outcome)) run.findings += tally.calls();
        return true;
      }));
  ABSL_RETURN_IF_ERROR(store_.database.Scan(
      keys::Prefix(keys::Table::kDue, record.id()), "", [&](std::string_view key, auto) {
        run.uncompared_step = std::min(run.uncompared_step, keys::ParseStep(key).second);
        ++run.pending;
        return true;
      }));
  return run;
}

absl::StatusOr<std::vector<Retention::Run>> Retention::Survey(absl::Time now) const {
  ABSL_ASSIGN_OR_RETURN(const auto records, store_.reader.Runs("", SIZE_MAX));
  std::vector<Run> runs;
  for (const stored::Run& record : records) {
    if (store_.writer.deleted().Has(record.id())) continue;
    ABSL_ASSIGN_OR_RETURN(runs.emplace_back(), Look(record, now));
  }
  std::ranges::sort(runs, {},
                    [](const Run& run) { return std::pair(run.written, run.record.id()); });
  return runs;
}

absl::StatusOr<uint64_t> Retention::LastSequenceAt(const Run& run, const stored::Attempt& attempt,
                                                   absl::Time time) const {
  // Times are rounded down to seconds.
  time -= absl::Seconds(1);
  if (LastWritten(attempt) <= time) return attempt.last_sequence();
  const AttemptKey key = KeyOf(run.record.id(), attempt);
  const std::string last = keys::Progress(key, std::max<int64_t>(absl::ToUnixSeconds(time), 0));
  stored::Progress progress;
  ABSL_RETURN_IF_ERROR(store_.database.Scan(
      keys::Progress(key), "",
      [&](std::string_view at, std::string_view value) -> absl::StatusOr<bool> {
        if (at <= last) ABSL_RETURN_IF_ERROR(ParseStored(value, progress));
        return at < last;
      }));
  return progress.last_sequence();
}

absl::StatusOr<uint64_t> Retention::ThinRun(Run& run, Pass pass, uint64_t enough_bytes,
                                            absl::Time now) {
  const uint32_t id = run.record.id();
  Thinning thinning{.run = id, .enough_bytes = enough_bytes};
  thinning.uncompared_step = run.uncompared_step;
  // What a pass could find depends on these. By age, a live run changes only as its calls grow old.
  std::vector<uint64_t> state;
  const bool growing = pass == Pass::kAge && run.live;
  if (!growing) state = {run.pending, run.findings, run.uncompared_step};
  std::vector<Thinning::Calls> remembered;
  for (const stored::Attempt& attempt : run.attempts) {
    Thinning::Calls calls{KeyOf(id, attempt)};
    if (pass == Pass::kSparingUnfinished ? !attempt.attempt().finished()
                                         : IsLive(id, attempt, now)) {
      calls.before_step = attempt.forgets_chunks() ? attempt.step_before_last() : 0;
      thinning.uncompared_step = std::min(thinning.uncompared_step, attempt.step_before_last());
    }
    if (pass == Pass::kAge) {
      ABSL_ASSIGN_OR_RETURN(calls.up_to_sequence,
                            LastSequenceAt(run, attempt, now - limits_.keep_tensors));
      if (calls.up_to_sequence == 0) continue;
    }
    state.push_back(growing ? calls.up_to_sequence : attempt.position());
    thinning.calls.push_back(calls);
    if (!growing) remembered.push_back(calls);
  }
  if (thinning.calls.empty()) return 0;
  if (const auto known = exhausted_.find({id, pass}); known != exhausted_.end() &&
                                                      known->second.state == state &&
                                                      known->second.calls == remembered) {
    run.waiting_bytes = known->second.waiting_bytes;
    return 0;
  }
  if (!CanFreeBytes(store_.database, id)) {
    return absl::UnimplementedError(
        "the store's file system cannot free a part of a file, so retention can only delete whole "
        "runs");
  }
  ABSL_ASSIGN_OR_RETURN(const Thinned done, Thin(store_.database, store_.writer, thinning, stop_));
  run.waiting_bytes = done.waiting_bytes;
  if (done.removed_bytes < enough_bytes) {
    exhausted_[{id, pass}] = {std::move(remembered), std::move(state), done.waiting_bytes};
  }
  if (done.removed_bytes > 0) {
    LogEvent(Level::kInfo, "tensors_removed",
             absl::StrCat("retention removed ", BytesText(done.removed_bytes),
                          " of tensors from the run \"", run.record.name(), "\""),
             {{"run", run.record.name()}, {"bytes", static_cast<int64_t>(done.removed_bytes)}});
  }
  return done.removed_bytes;
}

absl::StatusOr<bool> Retention::Delete(const Run& run, std::string_view why, absl::Time now) {
  const uint32_t id = run.record.id();
  // The survey may be old by now.
  ABSL_ASSIGN_OR_RETURN(const Run fresh, Look(run.record, now));
  const auto same = [](const stored::Attempt& a, const stored::Attempt& b) {
    return a.position() == b.position();
  };
  if (fresh.live || fresh.pending > 0 || !std::ranges::equal(fresh.attempts, run.attempts, same) ||
      store_.presence.HasRun(id)) {
    return false;
  }
  ABSL_RETURN_IF_ERROR(delete_run_(id));
  std::erase_if(exhausted_, [&](const auto& entry) { return entry.first.first == id; });
  LogEvent(Level::kInfo, "run_deleted",
           absl::StrCat("retention deleted the run \"", run.record.name(), "\" (job ",
                        JobIdOf(run.record), "), ", why),
           {{"run", run.record.name()}, {"job", std::string(JobIdOf(run.record))}});
  return true;
}

absl::Status Retention::ByAge(absl::Time now) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Run> runs, Survey(now));
  absl::Status status;
  const absl::Time too_old = now - limits_.keep_runs - absl::Seconds(1);
  for (Run& run : runs) {
    const bool expired = !run.live && run.pending == 0 && run.written < too_old;
    if (expired && expired_ == nullptr) {
      status.Update(Delete(run, ExpiredRuns::kWhy, now).status());
      continue;
    }
    // Another server may hold on to the run for long, so its tensors age meanwhile.
    if (expired && !store_.presence.HasRun(run.record.id()))
      expired_->Add(JobNameOf(run.record), too_old);
    if (limits_.keep_tensors != absl::InfiniteDuration()) {
      status.Update(ThinRun(run, Pass::kAge, UINT64_MAX, now).status());
    }
  }
  return status;
}

absl::Status Retention::BySize(absl::Time now) {
  // What the last sweep found must not be acted on if this one finds room.
  if (expired_ != nullptr) expired_->ExchangeSurplus({});
  DiskGuard& disk = store_.writer.disk();
  if (disk.Use().used_bytes <= limits_.keep_bytes) return absl::OkStatus();

  uint64_t used = disk.Measure().used_bytes;
  ABSL_ASSIGN_OR_RETURN(std::vector<Run> runs, Survey(now));
  absl::Status trouble;
  for (const Pass pass : {Pass::kSparingUnfinished, Pass::kSparingLive}) {
    if (used <= limits_.keep_bytes) return trouble;
    // A tenth more than need be, so that a growing run is not read through again at once.
    const uint64_t goal = limits_.keep_bytes - limits_.keep_bytes / 10;
    for (auto run = runs.begin(); run != runs.end() && used > goal; ++run) {
      const bool has_dead = std::ranges::any_of(run->attempts, [&](const stored::Attempt& attempt) {
        return !attempt.attempt().finished() && !IsLive(run->record.id(), attempt, now);
      });
      if (pass == Pass::kSparingLive && !has_dead) continue;
      const absl::StatusOr<uint64_t> removed = ThinRun(*run, pass, used - goal, now);
      // What is only in the way for now must not cost a whole run.
      if (!removed.ok() && !absl::IsDataLoss(removed.status()) &&
          !absl::IsUnimplemented(removed.status())) {
        return removed.status();
      }
      trouble.Update(removed.status());
      used -= std::min(used, removed.value_or(0));
    }
  }

  // Nor must tensors that can soon go, as can those that arrived during this sweep.
  for (const Run& run : runs) {
    if (run.live || run.pending > 0) used -= std::min(used, run.waiting_bytes);
  }
  ABSL_RETURN_IF_ERROR(
      DeleteOldest(std::move(runs), used - std::min(used, limits_.keep_bytes), now));
  return trouble;
}

absl::Status Retention::DeleteOldest(std::vector<Run> runs, uint64_t bytes, absl::Time now) {
  if (bytes == 0 || runs.empty()) return absl::OkStatus();
  runs.pop_back();
  std::erase_if(runs, [this](const Run& run) {
    return run.live || run.pending > 0 || store_.presence.HasRun(run.record.id());
  });
  Surplus surplus{.bytes = bytes, .surveyed = now};
  for (const Run& run : runs) {
    surplus.runs.push_back({JobNameOf(run.record), store_.reader.RunBytes(run.record.id())});
  }
  if (expired_ != nullptr) {
    expired_->ExchangeSurplus(std::move(surplus));
    return absl::OkStatus();
  }
  return surplus.Shed(store_.writer.disk(),
                      [&](size_t i) { return Delete(runs[i], Surplus::kWhy, now); });
}

}  // namespace probe
