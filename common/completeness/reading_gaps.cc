#include "common/completeness/reading_gaps.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe {

v1::Completeness ReadingGaps(const Attempts& attempts, const v1::GetMonitoringResponse& progress,
                             const v1::MonitorFilter& filter) {
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> last_steps;
  std::set<uint32_t> heard;
  uint32_t expected = 0;
  for (const v1::MonitoredAttempt& attempt : progress.attempts()) {
    last_steps[{attempt.rank(), attempt.attempt()}] = attempt.last_step();
    heard.insert(attempt.rank());
    expected = std::max(expected, attempt.monitored_ranks());
  }
  // Readings are records, and have steps of their own. Lost calls and unseen kernels cost them
  // nothing.
  Attempts monitored;
  for (const v1::Attempt& attempt : attempts) {
    const auto last = last_steps.find({attempt.rank(), attempt.attempt()});
    if (last == last_steps.end() && heard.size() >= expected && !heard.contains(attempt.rank()))
      continue;
    v1::Attempt& own = *monitored.Add() = attempt;
    own.set_last_step(last == last_steps.end() ? 0 : last->second + 1);
    for (v1::Gap& gap : *own.mutable_gaps()) gap.clear_calls();
  }
  v1::Filter steps;
  for (const v1::MonitorFilter::Steps& range : filter.steps()) steps.add_steps(range.last());

  v1::Completeness out;
  AddLosses(monitored, out);
  AddCutOffRanks(monitored, steps, out);
  const bool lacks_chosen =
      filter.ranks().empty() || !Spans::Of(filter.ranks()).Without(Spans::Of(heard)).empty();
  if (heard.size() < expected && lacks_chosen) {
    AddGap(
        out, v1::Completeness::KIND_MISSING_RANK,
        absl::StrCat("only ", heard.size(), " of the ", expected, " monitored ranks sent readings"),
        "Look for probe's messages in the other ranks' logs, and send any spool that they left "
        "with `probe upload`.");
  }
  if (progress.uncompared_steps() > 0) {
    out.add_notes(absl::StrCat("The ranks have yet to be compared in ",
                               Counted(progress.uncompared_steps(), "step"),
                               " that not all of them have sent."));
  }
  return out;
}

}  // namespace probe
