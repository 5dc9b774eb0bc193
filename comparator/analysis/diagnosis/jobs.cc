#include "comparator/analysis/diagnosis/jobs.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/record/record.h"

namespace probe {

std::vector<Job> JobsOf(const std::vector<SourceAttempt>& attempts) {
  std::map<uint32_t, int> unnamed;
  for (const SourceAttempt& attempt : attempts) {
    if (attempt.environment.job().empty()) ++unnamed[attempt.rank];
  }
  const bool in_step = std::ranges::all_of(
      unnamed, [&](const auto& entry) { return entry.second == unnamed.begin()->second; });
  std::vector<const SourceAttempt*> ordered;
  ordered.reserve(attempts.size());
  for (const SourceAttempt& attempt : attempts) ordered.push_back(&attempt);
  std::ranges::stable_sort(ordered, {}, &SourceAttempt::attempt);

  std::vector<Job> jobs;
  std::map<std::string, size_t> positions;
  for (const SourceAttempt* attempt : ordered) {
    std::string name = "job " + attempt->environment.job();
    if (attempt->environment.job().empty()) {
      name = absl::StrCat(unnamed[attempt->rank]--, " of ", attempt->environment.world_size(),
                          in_step ? "" : absl::StrCat(" on ", attempt->rank));
    }
    auto [position, added] = positions.try_emplace(name, jobs.size());
    if (!added && jobs[position->second].contains(attempt->rank)) position->second = jobs.size();
    if (position->second == jobs.size()) jobs.emplace_back();
    jobs[position->second][attempt->rank] = attempt;
  }
  return jobs;
}

bool HasStep(const SourceAttempt& attempt, uint64_t step) {
  return std::ranges::binary_search(attempt.steps, step);
}

bool IsWhole(const SourceAttempt& attempt, uint64_t step) {
  const auto loses = [&](const v1::Gap& gap) {
    return gap.step() == step && gap.reason() != v1::Gap::REASON_COMPILED_KERNEL;
  };
  return HasStep(attempt, step) && (attempt.finished || attempt.steps.back() > step) &&
         !attempt.sampled && attempt.environment.task() != "overflow_check" &&
         std::ranges::none_of(attempt.gaps, loses);
}

v1::CallPlace PlaceOf(const SourceAttempt& attempt, const v1::Call& call) {
  v1::CallPlace place;
  place.set_rank(attempt.rank);
  place.set_attempt(attempt.attempt);
  place.set_sequence(call.sequence());
  place.set_step(call.step());
  place.set_phase(call.phase());
  place.set_name(CallName(call));
  place.set_op(call.op().name().text());
  place.set_api(ApiName(call));
  place.set_module(ModuleName(call));
  return place;
}

std::string SourceLine(const std::vector<v1::Frame>& stack) {
  const v1::Frame* frame = OwnFrame(stack);
  return frame == nullptr || !frame->has_file()
             ? ""
             : absl::StrCat(frame->file().text(), ":", frame->line());
}

std::string RanksText(const std::set<uint32_t>& ranks) {
  constexpr size_t kListedRanks = 4;
  const size_t shown = std::min(ranks.size(), kListedRanks);
  return absl::StrCat(
      ranks.size() == 1 ? "rank " : "ranks ",
      absl::StrJoin(ranks.begin(), std::next(ranks.begin(), shown), ", "),
      shown < ranks.size() ? absl::StrCat(" and ", ranks.size() - shown, " more") : "");
}

}  // namespace probe
