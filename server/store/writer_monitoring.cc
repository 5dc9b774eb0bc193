// The part of StoreWriter that keeps the monitor's readings and alerts.
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/store/writer.h"

namespace probe {
namespace {

using keys::Table;

// Beyond this many, series are forgotten, and described again when they next come.
constexpr size_t kRememberedSeries = 1 << 20;

void CountStep(uint64_t step, v1::MonitoredAttempt& totals) {
  totals.set_first_step(totals.steps() == 0 ? step : std::min(totals.first_step(), step));
  totals.set_last_step(std::max(totals.last_step(), step));
  totals.set_steps(totals.steps() + 1);
}

}  // namespace

absl::Status StoreWriter::AddMonitoring(const AttemptKey& key, const v1::Call& call,
                                        std::string_view bytes, const MonitoringIndex& index,
                                        stored::Attempt& record, Change& change) {
  const std::string record_key = keys::Monitoring(key, call.step(), call.sequence());
  if (database_.Get(record_key).ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("two records have the sequence ", call.sequence()));
  }
  v1::MonitoredAttempt& totals = *record.mutable_monitored();
  change.batch.Put(record_key, bytes);

  const v1::Monitoring& monitoring = call.monitoring();
  const auto describe = [&](uint64_t series, int reading) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    if (described_.contains({key.run, series}) || !change.described.emplace(key.run, series).second)
      return;
    change.batch.Put(keys::Series(key.run, series),
                     SeriesOf(monitoring, monitoring.readings(reading)));
  };
  for (const MonitoringIndex::Point& point : index.points) {
    describe(point.series, point.reading);
    change.batch.Put(point.key, point.value);
  }
  for (int i = 0; i < monitoring.alerts_size(); ++i) {
    describe(index.alerts[i].alert.series().id(), static_cast<int>(monitoring.alerts(i).reading()));
    AddAlert(key.run, index.alerts[i], change);
  }

  totals.set_records(totals.records() + 1);
  if (index.non_finite) totals.set_non_finite_records(totals.non_finite_records() + 1);
  totals.set_readings(totals.readings() + monitoring.readings_size());
  totals.set_alerts(totals.alerts() + monitoring.alerts_size());
  totals.set_monitored_ranks(monitoring.monitored_ranks());
  if (monitoring.continued()) return absl::OkStatus();
  CountStep(call.step(), totals);
  if (monitoring.monitored_ranks() > 1 &&
      (monitoring.has_peer_threshold() || monitoring.has_on_alert())) {
    last_peer_mark_ = std::max(last_peer_mark_ + 1, absl::GetCurrentTimeNanos());
    change.batch.Put(keys::Step(Table::kPeersDue, key.run, call.step()),
                     absl::StrCat(last_peer_mark_));
  }
  return absl::OkStatus();
}

void StoreWriter::AddAlert(uint32_t run, const KeyedAlert& keyed, Change& change) {
  counters_.set_alert(counters_.alert() + 1);
  change.batch.Put(keyed.key, keyed.alert);
  change.batch.Put(keys::Raised(run, counters_.alert()), keyed.key);
}

void StoreWriter::NoteDescribed(const Change& change) {
  if (described_.size() > kRememberedSeries) described_.clear();
  described_.insert(change.described.begin(), change.described.end());
}

int64_t StoreWriter::last_peer_mark() {
  absl::MutexLock lock(mu_);
  return last_peer_mark_;
}

absl::Status StoreWriter::RecordRankOutliers(uint32_t run, uint64_t step, std::string_view mark,
                                             std::span<const KeyedAlert> alerts) {
  absl::MutexLock lock(mu_);
  if (deleted_.Has(run)) return RunWasDeleted();
  Change change(database_);
  std::map<AttemptKey, uint64_t> added;
  absl::flat_hash_set<std::string_view> seen;
  for (const KeyedAlert& keyed : alerts) {
    if (!seen.insert(keyed.key).second || database_.Get(keyed.key).ok()) continue;
    AddAlert(run, keyed, change);
    ++added[{run, keyed.alert.rank(), keyed.alert.attempt()}];
  }
  for (const auto& [key, count] : added) {
    ABSL_ASSIGN_OR_RETURN(stored::Attempt record, reader_.Attempt(key));
    record.mutable_monitored()->set_alerts(record.monitored().alerts() + count);
    change.batch.Put(keys::Attempt(key), record);
  }
  const std::string due = keys::Step(Table::kPeersDue, run, step);
  if (database_.Get(due).value_or("") == mark) change.batch.Delete(due);
  return Commit(change);
}

}  // namespace probe
