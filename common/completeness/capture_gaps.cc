#include "common/completeness/capture_gaps.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"

namespace probe {
namespace {

using v1::Completeness;

bool IsCutOff(const v1::Attempt& attempt) { return !attempt.finished() && !attempt.connected(); }

void AddLoss(const v1::Gap& lost, Completeness& out) {
  if (lost.calls() == 0 && lost.records() == 0) return;
  const std::string calls = Counted(lost.calls(), "call");
  const std::string what =
      lost.records() == 0 ? calls
      : lost.calls() == 0 ? Counted(lost.records(), "record") + " of readings, modules or APIs"
                          : absl::StrCat(calls, " and ", Counted(lost.records(), "other record"));
  const std::string were = lost.calls() + lost.records() == 1 ? " was " : " were ";
  switch (lost.reason()) {
    case v1::Gap::REASON_COMPILED_KERNEL:
      return AddGap(
          out, Completeness::KIND_UNSEEN_KERNEL,
          what + " ran compiled code or an extension, whose kernels probe cannot see",
          "Compiled graphs and Triton kernels are recorded only under the task \"tensor\", with a "
          "server. Register an extension's functions with register_custom_api, and run those steps "
          "without TorchScript or device graphs.");
    case v1::Gap::REASON_GRAPH_RECORDING:
      return AddGap(
          out, Completeness::KIND_UNSEEN_KERNEL,
          what + " ran while a device graph was being recorded, when no tensor can be read",
          "Run those steps without device graphs.");
    case v1::Gap::REASON_QUEUE_FULL:
      return AddGap(out, Completeness::KIND_LOST_CALLS, what + were + "lost at a full queue",
                    "Run the job again with a server that keeps up, or with a larger queue and "
                    "spool.");
    case v1::Gap::REASON_UNDELIVERED:
      return AddGap(out, Completeness::KIND_LOST_CALLS,
                    what + were + "lost on the way to the server",
                    "Run the job again with a server that it can reach, or with a larger spool.");
    default:
      return AddGap(out, Completeness::KIND_LOST_CALLS,
                    what + were + "lost, because capture failed", "The job's log gives the cause.");
  }
}

// How many ranks the job has at least, or 0 if the attempt does not say. A process whose launcher
// sets RANK and not WORLD_SIZE reports a job of one, but its own rank shows that there are more.
uint64_t LeastWorldSize(const v1::Attempt& attempt) {
  const uint64_t given = attempt.environment().world_size();
  return given == 0 ? 0 : std::max(given, uint64_t{attempt.rank()} + 1);
}

// The ranks that should have arrived, if the job is as `attempt` describes it.
Spans ExpectedRanks(const v1::Attempt& attempt, const v1::Filter& filter) {
  Spans world;
  if (const uint64_t size = LeastWorldSize(attempt); size > 0) world.Add(0, size - 1);
  if (!filter.ranks().empty()) return world.Within(Spans::Of(filter.ranks()));
  const Spans chosen(attempt.environment().chosen_ranks());
  return chosen.empty() ? world : world.Within(chosen);
}

void AddMissingRanks(const Attempts& attempts, const v1::Filter& filter, Completeness& out) {
  // Each restart forms a new process group, and every rank must arrive anew. A process that had no
  // group yet may have belonged to any of them.
  struct Group {
    const v1::Attempt* widest = nullptr;  // The one that tells of the most ranks.
    Spans present;
  };
  std::map<std::string, Group> groups;
  Spans all;
  for (const v1::Attempt& attempt : attempts) {
    Group& group = groups[attempt.environment().job()];
    if (group.widest == nullptr || LeastWorldSize(attempt) > LeastWorldSize(*group.widest)) {
      group.widest = &attempt;
    }
    group.present.Add(attempt.rank(), attempt.rank());
    all.Add(attempt.rank(), attempt.rank());
  }
  const Spans ungrouped = groups.contains("") ? groups[""].present : Spans();
  Spans missing;
  uint64_t world_size = 0;
  for (const auto& [name, group] : groups) {
    // Attempts are numbered for each rank alone, so a filter on them cuts across the groups.
    const bool any_group = name.empty() || !filter.attempts().empty();
    missing.Add(ExpectedRanks(*group.widest, filter)
                    .Without(any_group ? all : group.present)
                    .Without(ungrouped));
    world_size = std::max(world_size, LeastWorldSize(*group.widest));
  }
  if (missing.empty()) {
    Spans others;
    if (world_size > 0) others.Add(0, world_size - 1);
    if (!others.Without(all).empty()) {
      out.add_notes(
          absl::StrCat("This covers only ", all.Text("rank"), " of the job's ", world_size, "."));
    }
    return;
  }
  AddGap(out, Completeness::KIND_MISSING_RANK,
         absl::StrCat(missing.Text("rank"), " of the job's ", world_size,
                      missing.Within(all).empty() ? " never arrived"
                                                  : " did not arrive from every start of the job"),
         "Look for probe's messages in that rank's log, and send any spool that it left with "
         "`probe upload`.");
}

// The attempts that speak for their process's config. A monitor that has a stream of its own beside
// the debugger's does not, and its empty shortfall must not cancel the debugger's.
std::vector<const v1::Attempt*> WithConfigs(const Attempts& attempts) {
  const auto process = [](const v1::Attempt& attempt) {
    const v1::Environment& own = attempt.environment();
    return std::tuple(attempt.rank(), own.host(), own.pid(), own.launch().started_unix_micros());
  };
  std::set<decltype(process(v1::Attempt()))> short_processes;
  for (const v1::Attempt& attempt : attempts) {
    if (attempt.environment().pid() != 0 && attempt.shortfall().ByteSizeLong() > 0) {
      short_processes.insert(process(attempt));
    }
  }
  std::vector<const v1::Attempt*> kept;
  for (const v1::Attempt& attempt : attempts) {
    if (attempt.shortfall().ByteSizeLong() > 0 || !short_processes.contains(process(attempt))) {
      kept.push_back(&attempt);
    }
  }
  return kept;
}

void AddMissingSteps(const Attempts& attempts, Completeness& out) {
  // A restart may run the steps that an earlier attempt of its rank did not reach.
  std::map<uint32_t, Spans> by_rank;
  for (const v1::Attempt* attempt : WithConfigs(attempts)) {
    const Spans own(attempt->shortfall().steps());
    const auto [known, first] = by_rank.try_emplace(attempt->rank(), own);
    if (!first) known->second = known->second.Within(own);
  }
  Spans steps, ranks;
  for (const auto& [rank, own] : by_rank) {
    steps.Add(own);
    if (!own.empty()) ranks.Add(rank, rank);
  }
  if (steps.empty()) return;
  AddGap(out, Completeness::KIND_MISSING_STEP,
         absl::StrCat("the config names ", steps.Text("step"), ", which ",
                      by_rank.size() > 1 ? ranks.Text("rank") : "the job", " did not run"),
         "Steps count from 0, also in a job that resumes: correct \"step\", or set "
         "\"first_step\".");
}

// An entry that matches on one rank only, as in a pipeline, has matched.
void AddUnmatchedConfigFilters(const Attempts& attempts, Completeness& out) {
  const std::vector<const v1::Attempt*> configured = WithConfigs(attempts);
  if (configured.empty()) return;
  std::vector<std::string> entries(configured[0]->shortfall().filters().begin(),
                                   configured[0]->shortfall().filters().end());
  for (const v1::Attempt* attempt : configured) {
    const auto& own = attempt->shortfall().filters();
    const std::set<std::string_view> unmatched(own.begin(), own.end());
    std::erase_if(entries, [&](const std::string& entry) { return !unmatched.contains(entry); });
  }
  AddUnmatchedFilters(entries, out);
}

// Summed over the ranks that run under a budget, with the greatest budget and overhead of any.
void NoteBudget(const Attempts& attempts, Completeness& out) {
  double budget = 0, overhead = 0, calls = 0;
  uint64_t steps = 0, sent_steps = 0, sent_calls = 0, kinds = 0, sent_kinds = 0;
  bool estimated = false;
  std::set<uint32_t> ranks;
  for (const v1::Attempt& attempt : attempts) {
    if (!attempt.has_coverage()) continue;
    const v1::Coverage& own = attempt.coverage();
    ranks.insert(attempt.rank());
    budget = std::max(budget, own.budget());
    overhead = std::max(overhead, own.overhead());
    steps += own.steps();
    sent_steps += own.sent_steps();
    sent_calls += own.sent_calls();
    kinds += own.combinations();
    sent_kinds += own.sent_combinations();
    // Nobody counted the calls of the steps that were not watched, so they are taken to be alike.
    const bool partly = own.watched_steps() > 0 && own.watched_steps() < own.steps();
    calls +=
        static_cast<double>(own.calls()) *
        (partly ? static_cast<double>(own.steps()) / static_cast<double>(own.watched_steps()) : 1);
    estimated = estimated || partly;
  }
  if (ranks.empty()) return;
  const bool several = ranks.size() > 1;
  out.add_notes(absl::StrCat(
      "Coverage", several ? ", summed over " + Counted(ranks.size(), "rank") : "", ": ",
      WithCommas(sent_calls), " of ", estimated ? "about " : "",
      Counted(std::llround(std::min(calls, 1e18)), "call"), " that compute (",
      Brief(calls > 0 ? 100 * static_cast<double>(sent_calls) / calls : 0),
      "%) were chosen for checking, in ", WithCommas(sent_steps), " of ", Counted(steps, "step"),
      ". They cover ", WithCommas(sent_kinds), " of the ", Counted(kinds, "distinct pair"),
      " of operator and tensor layout. The overhead was ", several ? "up to " : "",
      Brief(100 * overhead), "%, with a budget of ", Brief(100 * budget), "%."));
}

void NoteLiveAndRestartedRanks(const Attempts& attempts, Completeness& out) {
  Spans connected, restarted;
  for (const v1::Attempt& attempt : attempts) {
    if (attempt.connected()) connected.Add(attempt.rank(), attempt.rank());
    if (attempt.attempt() > 0) restarted.Add(attempt.rank(), attempt.rank());
  }
  if (!connected.empty()) {
    out.add_notes(absl::StrCat("The job is still running on ", connected.Text("rank"),
                               ", so this covers only what has arrived."));
  }
  if (!restarted.empty()) {
    out.add_notes(absl::StrCat("The job has more than one attempt of ", restarted.Text("rank"),
                               ", as after a restart."));
  }
}

}  // namespace

std::vector<v1::Gap> GapsInSteps(const v1::Attempt& attempt, const v1::Filter& filter) {
  if (filter.steps().empty()) return {attempt.gaps().begin(), attempt.gaps().end()};
  const Spans chosen = Spans::Of(filter.steps());
  std::map<v1::Gap::Reason, const v1::Gap*> latest;
  for (const v1::Gap& gap : attempt.gaps()) latest[gap.reason()] = &gap;
  std::vector<v1::Gap> gaps;
  for (const v1::Gap& gap : attempt.gaps()) {
    // Of calls that never arrived, only the step of what followed them is known, if anything did.
    const bool undelivered = gap.reason() == v1::Gap::REASON_UNDELIVERED;
    const bool open_ended =
        (undelivered && gap.step() == 0) ||
        (attempt.gaps_size() >= kMostGapsOfAnAttempt && latest[gap.reason()] == &gap);
    Spans steps;
    steps.Add(undelivered ? 0 : gap.step(), open_ended ? UINT64_MAX : gap.step());
    if (!steps.Within(chosen).empty()) gaps.push_back(gap);
  }
  return gaps;
}

void AddLosses(const Attempts& attempts, Completeness& out) {
  std::map<v1::Gap::Reason, v1::Gap> sums;
  for (const v1::Attempt& attempt : attempts) {
    for (const v1::Gap& gap : attempt.gaps()) {
      v1::Gap& sum = sums[gap.reason()];
      sum.set_reason(gap.reason());
      sum.set_calls(sum.calls() + gap.calls());
      sum.set_records(sum.records() + gap.records());
    }
  }
  for (const auto& [reason, sum] : sums) AddLoss(sum, out);
}

void AddCutOffRanks(const Attempts& attempts, const v1::Filter& filter, Completeness& out) {
  const uint64_t last_chosen =
      filter.steps().empty() ? UINT64_MAX : std::ranges::max(filter.steps());
  Spans ranks;
  for (const v1::Attempt& attempt : attempts) {
    // Records arrive in order, so the steps before an attempt's last one are whole.
    if (IsCutOff(attempt) && last_chosen >= attempt.last_step()) {
      ranks.Add(attempt.rank(), attempt.rank());
    }
  }
  if (ranks.empty()) return;
  AddGap(out, Completeness::KIND_NO_GOODBYE,
         ranks.Text("rank") + " went away without a goodbye, so the last calls may be missing",
         "If the job left a spool, send it with `probe upload`. If it was killed, run it again.");
}

Completeness CaptureGaps(const Attempts& attempts, const v1::Filter& filter) {
  Completeness out;
  AddLosses(attempts, out);
  AddMissingRanks(attempts, filter, out);
  AddCutOffRanks(attempts, filter, out);
  if (filter.steps().empty()) AddMissingSteps(attempts, out);
  AddUnmatchedConfigFilters(attempts, out);
  NoteBudget(attempts, out);
  NoteLiveAndRestartedRanks(attempts, out);
  return out;
}

std::vector<std::string> UnmatchedSteps(const v1::Filter& filter, const Spans& present,
                                        const Attempts& attempts) {
  Spans possible = present;
  for (const v1::Attempt& attempt : attempts) {
    if (attempt.connected()) possible.Add(attempt.last_step(), UINT64_MAX);
  }
  std::vector<std::string> entries;
  const Spans chosen = Spans::Of(filter.steps());
  for (const auto& [first, last] : chosen.spans()) {
    Spans range;
    range.Add(first, last);
    if (!range.Within(possible).empty()) continue;
    entries.push_back(absl::StrCat("--step ", first, last > first ? absl::StrCat("-", last) : ""));
  }
  return entries;
}

void AddUnmatchedFilters(const std::vector<std::string>& entries, Completeness& out) {
  constexpr size_t kListed = 5;
  if (entries.empty()) return;
  const size_t shown = std::min(entries.size(), kListed);
  AddGap(out, Completeness::KIND_UNMATCHED_FILTER,
         absl::StrCat(
             "nothing matches ",
             absl::StrJoin(entries.begin(), entries.begin() + static_cast<int>(shown), " or "),
             shown < entries.size() ? absl::StrCat(" or ", entries.size() - shown, " more") : ""),
         "Check the spelling; `probe find` lists the names that a run has.");
}

bool ChecksOverflow(const Attempts& attempts) {
  return !attempts.empty() && std::ranges::all_of(attempts, [](const v1::Attempt& attempt) {
    return attempt.environment().task() == "overflow_check";
  });
}

}  // namespace probe
