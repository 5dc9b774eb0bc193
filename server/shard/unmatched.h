// Finds the entries of filters that match no call of a job, which are usually misspelt.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/completeness/capture_gaps.h"
#include "server/replay/settings.h"
#include "server/store/reader.h"

namespace probe {

// Follows a request's filter through the calls of a job. Each entry is tried by itself.
class FilterMatches {
 public:
  explicit FilterMatches(const v1::Filter& filter);

  void See(const v1::Result& call);
  // Such as "--op glu". `attempts` are those of the job that the filter chooses.
  std::vector<std::string> Unmatched(const Attempts& attempts) const;

 private:
  const v1::Filter& filter_;
  // The text of each entry that has yet to match, and a filter that holds just that entry.
  std::vector<std::pair<std::string, v1::Filter>> waiting_;
  Spans steps_;
};

// The entries of the server's lists that name no call of the job. If there is any, it reads all the
// job's results.
absl::StatusOr<v1::GetSummaryResponse::Lists> UnmatchedLists(const StoreReader& reader,
                                                             uint32_t run, ReplaySettings settings);

}  // namespace probe
