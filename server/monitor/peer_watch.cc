#include "server/monitor/peer_watch.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "server/log.h"

namespace probe {
namespace {

using keys::Table;

constexpr absl::Duration kPoll = absl::Milliseconds(100);
constexpr absl::Duration kRetry = absl::Seconds(10);
// For a rank that has not sent a step that others have.
constexpr absl::Duration kWaitIfConnected = absl::Seconds(60);
constexpr absl::Duration kWaitIfAway = absl::Seconds(5);
constexpr size_t kListedSteps = 1000;
constexpr size_t kRememberedJobs = 64;
// An alert orders a capture only after this many steps without one, as it does on a rank itself.
constexpr uint32_t kQuietSteps = 8;

AttemptKey KeyOf(uint32_t run, const stored::Attempt& record) {
  return {run, record.attempt().rank(), record.attempt().attempt()};
}

bool HasReached(const stored::Attempt& record, uint64_t step) {
  return record.monitored().steps() > 0 && record.monitored().last_step() >= step;
}

// One attempt of each rank, among those whose steps lie around `step`.
std::vector<AttemptKey> Present(uint32_t run, const std::vector<stored::Attempt>& job,
                                uint64_t step) {
  std::vector<AttemptKey> present;
  for (const stored::Attempt& record : job) {
    if (!HasReached(record, step) || record.monitored().first_step() > step) continue;
    if (!present.empty() && present.back().rank == record.attempt().rank()) present.pop_back();
    present.push_back(KeyOf(run, record));
  }
  return present;
}

}  // namespace

PeerWatch::PeerWatch(const StoreReader& reader, StoreWriter& writer, const Presence& presence)
    : reader_(reader), writer_(writer), presence_(presence), thread_([this] { Run(); }) {}

PeerWatch::~PeerWatch() {
  stop_.Notify();
  thread_.join();
}

void PeerWatch::Run() {
  std::optional<int64_t> done_at;
  for (absl::Duration pause = kPoll; !stop_.WaitForNotificationWithTimeout(pause);) {
    pause = kPoll;
    const int64_t mark = writer_.last_peer_mark();
    if (done_at == mark) continue;
    const absl::StatusOr<Progress> progress = CompareAll();
    if (!progress.ok()) {
      LogSparingly(
          Level::kWarning, "cannot_compare_peers",
          absl::StrCat("cannot compare the ranks' readings: ", progress.status().message()));
      pause = kRetry;
    } else if (*progress == Progress::kDone) {
      done_at = mark;
    } else if (*progress == Progress::kMore) {
      pause = absl::ZeroDuration();
    }
  }
}

absl::StatusOr<PeerWatch::Progress> PeerWatch::CompareAll() {
  Progress all = Progress::kDone;
  absl::Status status;
  for (uint32_t from = 0; !stop_.HasBeenNotified();) {
    std::optional<uint32_t> run;
    ABSL_RETURN_IF_ERROR(reader_.database().Scan(
        keys::Prefix(Table::kPeersDue), keys::Prefix(Table::kPeersDue, from),
        [&](std::string_view at, auto) { return run = keys::ParseRun(at), false; }));
    if (!run) break;
    // One run's trouble must not hold up the others.
    const absl::StatusOr<Progress> progress = CompareRun(*run, /*patiently=*/true);
    if (!writer_.deleted().Has(*run)) status.Update(progress.status());
    all = std::max(all, progress.value_or(Progress::kWaiting));
    from = *run + 1;
  }
  return status.ok() ? absl::StatusOr<Progress>(all) : status;
}

absl::StatusOr<std::vector<PeerWatch::Due>> PeerWatch::ListDue(uint32_t run) const {
  std::vector<Due> steps;
  ABSL_RETURN_IF_ERROR(reader_.database().Scan(
      keys::Prefix(Table::kPeersDue, run), "", [&](std::string_view at, std::string_view mark) {
        steps.push_back({keys::ParseStep(at).second, std::string(mark)});
        return steps.size() < kListedSteps;
      }));
  return steps;
}

absl::StatusOr<uint32_t> PeerWatch::DueSteps(uint32_t run) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Due> steps, ListDue(run));
  return steps.size();
}

absl::Status PeerWatch::CompareNow(uint32_t run) {
  for (Progress progress = Progress::kMore; progress == Progress::kMore;) {
    ABSL_ASSIGN_OR_RETURN(progress, CompareRun(run, /*patiently=*/false));
  }
  return absl::OkStatus();
}

absl::StatusOr<PeerWatch::Progress> PeerWatch::CompareRun(uint32_t run, bool patiently) {
  absl::MutexLock lock(mu_);
  // The marks first: what arrives after the attempts are read then leaves its step due.
  ABSL_ASSIGN_OR_RETURN(const std::vector<Due> steps, ListDue(run));
  if (steps.empty()) return Progress::kDone;
  ABSL_ASSIGN_OR_RETURN(std::vector<stored::Attempt> records, reader_.Attempts(run));
  Jobs jobs;
  for (stored::Attempt& record : records) {
    const v1::Attempt& attempt = record.attempt();
    const std::string& token = attempt.environment().job();
    const std::string name = token.empty() ? absl::StrCat(attempt.attempt()) : "job " + token;
    jobs[name].push_back(std::move(record));
  }
  for (const Due& due : steps) {
    if (stop_.HasBeenNotified() || !IsSettled(run, jobs, due, patiently)) return Progress::kWaiting;
    ABSL_RETURN_IF_ERROR(CompareStep(run, jobs, due));
  }
  return steps.size() == kListedSteps ? Progress::kMore : Progress::kDone;
}

bool PeerWatch::IsSettled(uint32_t run, const Jobs& jobs, const Due& due, bool patiently) const {
  int64_t marked = 0;
  if (!absl::SimpleAtoi(due.mark, &marked)) return true;
  const absl::Duration waited = absl::AbsDuration(absl::Now() - absl::FromUnixNanos(marked));
  for (const auto& [name, job] : jobs) {
    if (Present(run, job, due.step).empty()) continue;
    std::set<uint32_t> past;
    uint32_t expected = 0;
    bool awaited = false;
    for (const stored::Attempt& record : job) {
      expected = std::max(expected, record.monitored().monitored_ranks());
      const bool ended = record.attempt().finished();
      if (HasReached(record, due.step) || (ended && record.has_monitored())) {
        past.insert(record.attempt().rank());
      } else if (!ended && presence_.Has(KeyOf(run, record))) {
        awaited = true;
      }
    }
    if (past.size() >= expected) continue;
    if (awaited ? waited < kWaitIfConnected : patiently && waited < kWaitIfAway) return false;
  }
  return true;
}

PeerWatch::JobState& PeerWatch::StateOf(uint32_t run, const std::string& job) {
  if (jobs_.size() == kRememberedJobs && !jobs_.contains({run, job})) {
    jobs_.erase(
        std::ranges::min_element(jobs_, {}, [](const auto& each) { return each.second.used; }));
  }
  JobState& state = jobs_[{run, job}];
  state.used = absl::Now();
  return state;
}

absl::Status PeerWatch::CompareStep(uint32_t run, const Jobs& jobs, const Due& due) {
  std::vector<KeyedAlert> alerts;
  std::map<AttemptKey, v1::Control> wishes;
  for (const auto& [name, job] : jobs) {
    const std::vector<AttemptKey> present = Present(run, job, due.step);
    if (present.size() < 2) continue;
    JobState& state = StateOf(run, name);
    const bool newest = state.newest.step <= due.step;
    History& history = newest ? state.newest : state.repeated;
    if (std::exchange(history.step, due.step) > due.step) history.rules.clear();
    ABSL_ASSIGN_OR_RETURN(PeerStep found, ComparePeers(reader_, present, due.step, history.rules));
    std::ranges::move(found.departures, std::back_inserter(alerts));
    if (!newest) continue;
    const uint32_t quiet = state.quiet_steps.value_or(kQuietSteps);
    const bool alerted = found.own_alerts || !found.departures.empty();
    if (alerted && quiet == kQuietSteps) wishes.merge(found.wishes);
    state.quiet_steps = alerted ? 0 : std::min(quiet + 1, kQuietSteps);
  }
  ABSL_RETURN_IF_ERROR(writer_.RecordDepartures(run, due.step, due.mark, alerts));
  return OrderCaptures(run, wishes);
}

absl::Status PeerWatch::OrderCaptures(uint32_t run,
                                      const std::map<AttemptKey, v1::Control>& wishes) {
  // The ranks of a job mostly want the same, and one order then does for all.
  std::map<std::string, std::set<AttemptKey>> by_order;
  for (const auto& [key, order] : wishes) {
    ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, reader_.Attempt(key));
    if (record.order().mode() != v1::Control::MODE_OFF)
      by_order[order.SerializeAsString()].insert(key);
  }
  for (const auto& [_, attempts] : by_order) {
    ABSL_RETURN_IF_ERROR(writer_
                             .GiveOrder(run, wishes.at(*attempts.begin()),
                                        [&](const AttemptKey& key) {
                                          return attempts.contains(key) && presence_.Has(key);
                                        })
                             .status());
  }
  return absl::OkStatus();
}

}  // namespace probe
