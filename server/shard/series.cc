#include "server/shard/series.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "comparator/analysis/run_source.h"
#include "server/shard/handlers.h"

namespace probe {

MonitorChoice::MonitorChoice(const v1::MonitorFilter& filter)
    : filter_(filter),
      series_(filter.series().begin(), filter.series().end()),
      ranks_(filter.ranks().begin(), filter.ranks().end()),
      attempts_(filter.attempts().begin(), filter.attempts().end()) {
  std::vector<Steps> given;
  for (const auto& range : filter.steps()) {
    if (range.first() <= range.last()) given.push_back({range.first(), range.last()});
  }
  if (filter.steps().empty()) given.push_back({0, UINT64_MAX});
  std::ranges::sort(given, {}, &Steps::first);
  for (const Steps& range : given) {
    if (steps_.empty() || range.first > steps_.back().last) steps_.push_back(range);
    steps_.back().last = std::max(steps_.back().last, range.last);
  }
}

bool MonitorChoice::Admits(const v1::Series& series) const {
  const auto names = [dotted = absl::StrCat(".", series.name(), ".")](const std::string& pattern) {
    return MatchesPattern(absl::StrCat("*.", pattern, ".*"), dotted);
  };
  return (series_.empty() || series_.contains(series.id())) &&
         Chosen(filter_.streams(), series.stream()) &&
         (filter_.names().empty() || std::ranges::any_of(filter_.names(), names));
}

bool MonitorChoice::AdmitsAttempt(uint32_t rank, uint32_t attempt) const {
  return (ranks_.empty() || ranks_.contains(rank)) &&
         (attempts_.empty() || attempts_.contains(attempt));
}

bool MonitorChoice::AdmitsStep(uint64_t step) const {
  const auto range = std::ranges::lower_bound(steps_, step, {}, &Steps::last);
  return range != steps_.end() && range->first <= step;
}

absl::StatusOr<std::vector<v1::Series>> ChosenSeries(const StoreReader& reader, uint32_t run,
                                                     const MonitorChoice& choice) {
  std::vector<v1::Series> chosen;
  v1::Series series;
  ABSL_RETURN_IF_ERROR(
      reader.database().Scan(keys::Prefix(keys::Table::kSeries, run), "",
                             [&](auto, std::string_view value) -> absl::StatusOr<bool> {
                               ABSL_RETURN_IF_ERROR(ParseStored(value, series));
                               if (choice.Admits(series)) chosen.push_back(series);
                               return true;
                             }));
  std::ranges::sort(chosen, IsListedBefore);
  return chosen;
}

absl::StatusOr<std::vector<v1::MonitoredAttempt>> MonitoredAttempts(const StoreReader& reader,
                                                                    uint32_t run) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<stored::Attempt> records, reader.Attempts(run));
  std::vector<v1::MonitoredAttempt> attempts;
  for (const stored::Attempt& record : records) {
    if (!record.has_monitored()) continue;
    v1::MonitoredAttempt& attempt = attempts.emplace_back(record.monitored());
    attempt.set_rank(record.attempt().rank());
    attempt.set_attempt(record.attempt().attempt());
    attempt.set_finished(record.attempt().finished());
  }
  return attempts;
}

absl::Status shard::ListSeries(Context& context, const v1::ListSeriesRequest& request,
                               Reply<v1::ListSeriesResponse> reply) {
  ABSL_ASSIGN_OR_RETURN(const auto chosen, ChosenSeries(context.reader, context.run.id(),
                                                        MonitorChoice(request.filter())));
  return SendSeries(chosen, reply);
}

}  // namespace probe
