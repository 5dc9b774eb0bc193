#include "server/query/filter.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/record.h"

namespace probe {
namespace {

template <typename List, typename Test>
bool EmptyOrAny(const List& list, Test test) {
  return list.empty() || std::ranges::any_of(list, test);
}

template <typename List, typename Value>
bool EmptyOrHas(const List& list, Value value) {
  return list.empty() || std::ranges::find(list, value) != list.end();
}

}  // namespace

bool Matches(const v1::Filter& filter, const v1::Result& result) {
  return AdmitsOutcome(filter, result.verdict().outcome()) && AdmitsStep(filter, result.step()) &&
         AdmitsAttempt(filter, result.id().rank(), result.id().attempt()) &&
         (filter.name().empty() || filter.name() == result.name() ||
          filter.name() == result.api()) &&
         EmptyOrAny(filter.ops(),
                    [&](const auto& op) { return OperatorMatches(op, result.op()); }) &&
         EmptyOrAny(filter.modules(),
                    [&](const auto& part) { return absl::StrContains(result.module(), part); });
}

bool AdmitsOutcome(const v1::Filter& filter, v1::Outcome outcome) {
  return EmptyOrHas(filter.outcomes(), int{outcome});
}

bool AdmitsStep(const v1::Filter& filter, uint64_t step) {
  return EmptyOrHas(filter.steps(), step);
}

bool AdmitsAttempt(const v1::Filter& filter, uint32_t rank, uint32_t attempt) {
  return EmptyOrHas(filter.ranks(), rank) && EmptyOrHas(filter.attempts(), attempt);
}

bool FitsTallies(const v1::Filter& filter) {
  return filter.steps().empty() && filter.modules().empty() && filter.name().empty();
}

}  // namespace probe
