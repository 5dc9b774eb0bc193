#include "cli/runs/name_filters.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/runs/monitor_client.h"
#include "cli/terminal/output.h"

namespace probe {
namespace {

// msprobe's rule, which the monitor applies in probe/monitor/_names.py. The first marker that the
// name holds decides: the name then begins after one that ends in a dot, and with any other.
std::string Squashed(const std::string& name) {
  for (const std::string_view marker :
       {"layers.", "layer.", "embeddings.", "embedding.", "final", "output", "norm"}) {
    const size_t at = name.find(marker);
    if (at != std::string::npos)
      return name.substr(marker.ends_with('.') ? at + marker.size() : at);
  }
  return name;
}

void Tell(const absl::StatusOr<std::vector<std::string>>& notes) {
  if (!notes.ok()) return;
  for (const std::string& note : *notes) Note(note);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ResolveNames(const Connection& server,
                                                      const std::string& run, v1::Filter& filter) {
  std::vector<std::string> notes;
  if (filter.ops().empty() && filter.modules().empty()) return notes;
  // The server tries each item by itself, so one question covers both readings of them all.
  v1::Filter both;
  for (const char* prefix : {"", "~"}) {
    for (const std::string& item : filter.ops()) both.add_ops(prefix + item);
    for (const std::string& item : filter.modules()) both.add_modules(prefix + item);
  }
  ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary, server.Summary(run, both));
  const std::set<std::string> unmatched(summary.unmatched_filters().begin(),
                                        summary.unmatched_filters().end());
  const auto only_loosely = [&](std::string_view flag, const std::string& item) {
    return !item.starts_with('~') && unmatched.contains(absl::StrCat(flag, " ", item)) &&
           !unmatched.contains(absl::StrCat(flag, " ~", item));
  };
  for (std::string& item : *filter.mutable_ops()) {
    if (absl::StrContains(item, "::") || !only_loosely("--op", item)) continue;
    notes.push_back(absl::StrCat("no operator of the run is named exactly \"", item,
                                 "\", so those whose names have those words are taken"));
    item.insert(0, "~");
  }
  for (std::string& item : *filter.mutable_modules()) {
    if (!only_loosely("--module", item)) continue;
    notes.push_back(absl::StrCat("no module's name has exactly \"", item,
                                 "\", so case and underscores are ignored"));
    item.insert(0, "~");
  }
  return notes;
}

absl::StatusOr<std::vector<std::string>> ResolveNames(ListSeries list, v1::MonitorFilter& filter) {
  std::vector<std::string> notes;
  std::vector<uint64_t> chosen;
  for (std::string& item : *filter.mutable_names()) {
    v1::MonitorFilter one;
    one.add_names(item);
    ABSL_ASSIGN_OR_RETURN(std::vector<v1::Series> series, list(one));
    const std::string squashed = Squashed(item), start = squashed.substr(0, squashed.find('*'));
    if (series.empty() && squashed != item && !start.empty()) {
      one.set_names(0, squashed);
      ABSL_ASSIGN_OR_RETURN(series, list(one));
      std::erase_if(series,
                    [&](const v1::Series& each) { return !each.name().starts_with(start); });
      if (series.empty()) continue;
      notes.push_back(
          absl::StrCat("no tensor has the name as it was given, so \"", start,
                       "\" is taken, which is how the monitor shortens it (squash_name)"));
      item = squashed;
    }
    for (const v1::Series& each : series) chosen.push_back(each.id());
  }
  if (!notes.empty() && filter.series().empty()) {
    filter.mutable_series()->Assign(chosen.begin(), chosen.end());
  }
  return notes;
}

void ResolveNamesAloud(const Connection& server, const std::string& run, v1::Filter& filter) {
  Tell(ResolveNames(server, run, filter));
}

void ResolveNamesAloud(const Connection& server, const std::string& run,
                       v1::MonitorFilter& filter) {
  const auto list = [&](const v1::MonitorFilter& which) {
    return MonitorClient(server).Series(run, which);
  };
  Tell(ResolveNames(list, filter));
}

}  // namespace probe
