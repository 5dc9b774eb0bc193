#include "cli/name_filters.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/findings.h"
#include "cli/monitor/monitor_client.h"
#include "cli/output.h"

namespace probe {
namespace {

using Chooses = absl::FunctionRef<absl::StatusOr<bool>(const std::string&)>;

// Returns whether it has put "~" before the item.
absl::StatusOr<bool> Loosen(std::string& item, Chooses chooses) {
  if (item.starts_with('~')) return false;
  ABSL_ASSIGN_OR_RETURN(const bool as_written, chooses(item));
  if (as_written) return false;
  ABSL_ASSIGN_OR_RETURN(const bool loosely, chooses("~" + item));
  if (loosely) item.insert(0, "~");
  return loosely;
}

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
  const auto has_operator = [&](const std::string& item) -> absl::StatusOr<bool> {
    v1::Filter one;
    one.add_ops(item);
    ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary, server.Summary(run, one));
    return StoredCalls(summary.counts()) > 0;
  };
  // A summary by module would read every call, and a listing stops at the first that it finds.
  const auto has_module = [&](const std::string& item) -> absl::StatusOr<bool> {
    v1::ListResultsRequest listing;
    listing.set_run(run);
    listing.set_page_size(1);
    listing.mutable_filter()->add_modules(item);
    bool found = false;
    ABSL_RETURN_IF_ERROR(server.ForEachResult(listing, [&](const v1::Result&) {
      found = true;
      return false;
    }));
    return found;
  };
  std::vector<std::string> notes;
  for (std::string& item : *filter.mutable_ops()) {
    if (absl::StrContains(item, "::")) continue;
    ABSL_ASSIGN_OR_RETURN(const bool changed, Loosen(item, has_operator));
    if (!changed) continue;
    notes.push_back(absl::StrCat("no operator of the run is named exactly \"", item.substr(1),
                                 "\", so those whose names have those words are taken"));
  }
  for (std::string& item : *filter.mutable_modules()) {
    ABSL_ASSIGN_OR_RETURN(const bool changed, Loosen(item, has_module));
    if (!changed) continue;
    notes.push_back(absl::StrCat("no module's name has exactly \"", item.substr(1),
                                 "\", so case and underscores are ignored"));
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
