#include "server/shard/result_walk.h"

#include <array>

#include "server/shard/filter.h"

namespace probe {
namespace {

constexpr std::array kSeverities = {Severity::kDeviceFails, Severity::kFails,   Severity::kWarns,
                                    Severity::kPending,     Severity::kSkipped, Severity::kPasses};

}  // namespace

absl::Status ResultWalk::Visit(const v1::Filter& filter, const std::string& start,
                               absl::FunctionRef<absl::StatusOr<bool>(const Row&)> visit) {
  const std::set<uint64_t> steps(filter.steps().begin(), filter.steps().end());
  const std::set<uint32_t> ranks(filter.ranks().begin(), filter.ranks().end());
  v1::Filter rest = filter;
  rest.clear_steps();
  rest.clear_ranks();
  const bool parses = !rest.ops().empty() || !rest.modules().empty() || !rest.name().empty();
  v1::Result result;
  bool wanted = true;
  for (const Severity severity : kSeverities) {
    if (!AdmitsOutcome(filter, OutcomeOf(severity))) continue;
    std::optional<uint64_t> resume = 0;
    const auto step = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
      const keys::ResultPlace place = keys::ParseResult(key);
      if (!steps.empty() && !steps.contains(place.step)) {
        if (const auto next = steps.upper_bound(place.step); next != steps.end()) resume = *next;
        return false;
      }
      Row row{key, value};
      row.matches = (ranks.empty() || ranks.contains(place.rank)) &&
                    AdmitsAttempt(rest, place.rank, place.attempt);
      if (row.matches && parses) {
        ABSL_RETURN_IF_ERROR(ParseStored(value, result));
        row.parsed = &result;
        row.matches = Matches(rest, result);
      }
      ABSL_ASSIGN_OR_RETURN(wanted, visit(row));
      return wanted;
    };
    while (resume && wanted) {
      const std::string from = keys::ResultsOfStep(run_, severity, *std::exchange(resume, {}));
      ABSL_RETURN_IF_ERROR(Scan(severity, std::max(from, start), step));
    }
  }
  return absl::OkStatus();
}

absl::Status ResultWalk::AddSteps(const v1::Span& span, std::set<uint64_t>& steps) {
  for (const Severity severity : kSeverities) {
    for (std::optional<uint64_t> next = span.first(); next;) {
      const std::string from = keys::ResultsOfStep(run_, severity, *std::exchange(next, {}));
      ABSL_RETURN_IF_ERROR(Scan(severity, from, [&](std::string_view key, auto) {
        const uint64_t step = keys::ParseResult(key).step;
        if (step <= span.last()) steps.insert(step);
        if (step < span.last()) next = step + 1;
        return false;
      }));
    }
  }
  return absl::OkStatus();
}

absl::Status ResultWalk::VisitSteps(
    const v1::Span& span,
    absl::FunctionRef<void(const keys::ResultPlace&, v1::Outcome, const v1::Result&)> visit) {
  for (const Severity severity : kSeverities) {
    const bool parses = severity == Severity::kPasses || severity == Severity::kSkipped;
    v1::Result result;
    const auto step = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
      const keys::ResultPlace place = keys::ParseResult(key);
      if (place.step > span.last()) return false;
      if (parses) ABSL_RETURN_IF_ERROR(ParseStored(value, result));
      visit(place, OutcomeOf(severity), result);
      return true;
    };
    ABSL_RETURN_IF_ERROR(Scan(severity, keys::ResultsOfStep(run_, severity, span.first()), step));
  }
  return absl::OkStatus();
}

absl::Status ResultWalk::Scan(Severity severity, const std::string& from, Database::Visitor visit) {
  constexpr uint64_t kKeysBetweenLooks = 10'000;
  return database_.Scan(keys::Results(run_, severity), from,
                        [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
                          if (++seen_ % kKeysBetweenLooks == 0 && caller_.Gone()) {
                            return ReaderHasGone();
                          }
                          return visit(key, value);
                        });
}

}  // namespace probe
