#include "client/transport/shortfall.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe {
namespace {

constexpr uint8_t kForward = 1, kBackward = 2;
// Together these keep a shortfall within the server's limit of 64 KiB.
constexpr int kMostSpans = 1000;
constexpr size_t kMostFilterBytes = 32 << 10;
constexpr size_t kLongestEntry = 1024;
constexpr size_t kMostLines = 20;

std::string NameOf(const ScopeEnd& end) {
  const char* direction = end.backward ? "backward" : "forward";
  return end.module ? absl::StrCat("Module.", end.name, ".", direction, ".", end.index)
                    : absl::StrCat(end.name, ".", end.index, ".", direction);
}

}  // namespace

Spans SpansOf(const Selection& selection) {
  Spans spans;
  for (const Selection::Range& range : selection.ranges) spans.Add(range.first, range.last);
  return spans;
}

void CopyFirstSpans(const Spans& spans, google::protobuf::RepeatedPtrField<v1::Span>& out) {
  spans.CopyTo(out);
  if (out.size() > kMostSpans) out.DeleteSubrange(kMostSpans, out.size() - kMostSpans);
}

ShortfallTracker::ShortfallTracker(const ClientConfig& config)
    : config_(config),
      ranges_run_(config.steps.ranges.size()),
      matches_{Matches(config.list.size()), Matches(config.tensor_list.size()),
               Matches(config.scope.size())} {}

void ShortfallTracker::SetRank(uint32_t rank, uint32_t world_size) {
  rank_chosen_ = config_.ranks.Contains(rank);
  any_rank_chosen_ = rank_chosen_ || config_.ranks.ranges.front().first < world_size;
}

void ShortfallTracker::NoteStep(uint64_t step) {
  const auto number = static_cast<int64_t>(step);
  if (!config_.steps.Contains(number)) return;
  any_step_ = true;
  for (size_t i = 0; i < ranges_run_.size(); ++i) {
    const Selection::Range& range = config_.steps.ranges[i];
    if (range.first <= number && number <= range.last) ranges_run_[i] = true;
  }
}

void ShortfallTracker::NoteMatch(probe_filter filter, size_t entry, bool backward) {
  Matches& matches = matches_[filter];
  if (entry < matches.size()) matches[entry] |= backward ? kBackward : kForward;
}

void ShortfallTracker::NoteBackward() { any_backward_.store(true, std::memory_order_relaxed); }

std::vector<std::string> ShortfallTracker::UnmatchedEntries() const {
  std::vector<std::string> entries;
  if (config_.level == "debug") return entries;  // No filter applies to `save`.
  const uint8_t directions = kForward | (any_backward_ ? kBackward : 0);
  const auto add = [&](probe_filter filter, size_t i, std::string_view key, std::string_view text) {
    if ((matches_[filter][i] & directions) != 0) return;
    entries.push_back(absl::StrCat(key, ": \"", ValidUtf8(text.substr(0, kLongestEntry)), "\""));
  };
  for (size_t i = 0; i < config_.list.size(); ++i) {
    add(PROBE_LIST_FILTER, i, config_.list_key, config_.list[i]);
  }
  for (size_t i = 0; i < config_.tensor_list.size() && config_.task == "statistics"; ++i) {
    add(PROBE_TENSOR_LIST_FILTER, i, "tensor_list", config_.tensor_list[i]);
  }
  for (size_t i = 0; i < config_.scope.size(); ++i) {
    add(PROBE_SCOPE_FILTER, i, "scope", NameOf(config_.scope[i]));
  }
  return entries;
}

v1::Shortfall ShortfallTracker::Get() const {
  v1::Shortfall shortfall;
  if (!any_rank_chosen_) {
    shortfall.add_filters(absl::StrCat("the config's ", SpansOf(config_.ranks).Text("rank")));
    return shortfall;
  }
  Spans steps;
  for (size_t i = 0; i < ranges_run_.size() && rank_chosen_; ++i) {
    const Selection::Range& range = config_.steps.ranges[i];
    // The monitor's config chooses no step by naming step -1.
    if (!ranges_run_[i] && range.first >= 0) steps.Add(range.first, range.last);
  }
  CopyFirstSpans(steps, *shortfall.mutable_steps());
  // A process that captured nothing lists every entry, since the server takes an entry that any
  // process leaves out as matched.
  size_t bytes = 0;
  for (std::string& entry : UnmatchedEntries()) {
    if ((bytes += entry.size() + 4) > kMostFilterBytes) break;
    shortfall.add_filters(std::move(entry));
  }
  return shortfall;
}

std::vector<std::string> ShortfallTracker::Lines() const {
  if (!any_rank_chosen_) {
    return {absl::StrCat("the config names ", SpansOf(config_.ranks).Text("rank"),
                         ", which this job does not have, so nothing was captured")};
  }
  std::vector<std::string> lines;
  if (const Spans steps(Get().steps()); !steps.empty()) {
    lines.push_back(absl::StrCat("the config names ", steps.Text("step"),
                                 ", which this process did not run with capture started; steps "
                                 "count from ",
                                 config_.first_step, " (see \"first_step\")"));
  }
  if (!rank_chosen_ || !any_step_) return lines;
  const std::vector<std::string> entries = UnmatchedEntries();
  for (size_t i = 0; i < std::min(entries.size(), kMostLines); ++i) {
    lines.push_back(absl::StrCat("no call of this process matched ", entries[i]));
  }
  if (entries.size() > kMostLines) {
    lines.push_back(absl::StrCat("no call matched ", entries.size() - kMostLines,
                                 " more of the filters' entries"));
  }
  return lines;
}

}  // namespace probe
