// The order in which answers list things, and the size of their pages. The store's keys sort this
// way, and the engine keeps to it when it merges the answers of several shards.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "probe/v1/monitor.pb.h"
#include "query/queries.h"

namespace probe {

// Results are listed by severity, and within one severity as Earlier says. The store's keys hold
// these values, so they must not change.
enum class Severity : char { kDeviceFails, kFails, kWarns, kPending, kSkipped, kPasses };
Severity SeverityOf(const v1::Verdict& verdict);
v1::Outcome OutcomeOf(Severity severity);

// Orders calls by step, sequence, rank and attempt.
bool Earlier(const v1::Result& a, const v1::Result& b);

// Jobs are listed in the order of these keys, which keeps the jobs of one run together.
std::string ListingKey(std::string_view run, std::string_view job_id);

// The order of MonitorService.ListSeries.
bool IsListedBefore(const v1::Series& a, const v1::Series& b);

// Passes the series on in pages.
absl::Status SendSeries(const std::vector<v1::Series>& series, Reply<v1::ListSeriesResponse> reply);

// A page ends once it is past this, which keeps it within any client's default limit of 4 MiB.
inline constexpr size_t kMaxPageBytes = 2 << 20;

// A request's page_size, within its limits.
size_t PageSize(uint32_t asked);

// The most steps that are listed, or counted, as due for a check across ranks.
inline constexpr size_t kListedSteps = 1000;

}  // namespace probe
