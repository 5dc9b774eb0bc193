// A ResultWalk passes over the stored results of one run in the order of their listing. It seeks
// past the steps that are not wanted, and parses a result only if a filter needs its fields.
#pragma once

#include <set>
#include <string>

#include "query/queries.h"
#include "server/store/database.h"
#include "server/store/keys.h"
#include "server/store/result_keys.h"

namespace probe {

// Each method stops with Cancelled once the caller has gone.
class ResultWalk {
 public:
  struct Row {
    std::string_view key;
    std::string_view value;
    bool matches = false;
    v1::Result* parsed = nullptr;  // Null unless the filter needed it. It may be moved from.
  };

  // `database` and `caller` must outlive this object.
  ResultWalk(const Database& database, uint32_t run, const Caller& caller)
      : database_(database), run_(run), caller_(caller) {}

  // Visits the results that have one of the filter's outcomes and steps, from the key `start` on,
  // until `visit` returns false. Each row says whether it meets the rest of the filter.
  absl::Status Visit(const v1::Filter& filter, const std::string& start,
                     absl::FunctionRef<absl::StatusOr<bool>(const Row&)> visit);

  // Adds the steps within `span` that have any result. It looks at one result of each.
  absl::Status AddSteps(const v1::Span& span, std::set<uint64_t>& steps);

  // Visits the results of those steps. Only one that has passed or been skipped is parsed, and the
  // others are given empty.
  absl::Status VisitSteps(
      const v1::Span& span,
      absl::FunctionRef<void(const keys::ResultPlace&, v1::Outcome, const v1::Result&)> visit);

 private:
  absl::Status Scan(Severity severity, const std::string& from, Database::Visitor visit);

  const Database& database_;
  const uint32_t run_;
  const Caller& caller_;
  uint64_t seen_ = 0;
};

}  // namespace probe
