#include "server/shard/due_steps.h"

#include "server/store/keys.h"

namespace probe {
namespace {

keys::Table MarksOf(v1::StepCheck check) {
  return check == v1::STEP_CHECK_OUTLIERS ? keys::Table::kPeersDue : keys::Table::kDue;
}

}  // namespace

absl::StatusOr<std::vector<uint32_t>> RunsWithDueSteps(const Database& database,
                                                       v1::StepCheck check) {
  const keys::Table table = MarksOf(check);
  std::vector<uint32_t> runs;
  for (bool found = true; std::exchange(found, false);) {
    const uint32_t first = runs.empty() ? 0 : runs.back() + 1;
    ABSL_RETURN_IF_ERROR(database.Scan(keys::Prefix(table), keys::Prefix(table, first),
                                       [&](std::string_view at, auto) {
                                         runs.push_back(keys::ParseStep(at).first);
                                         found = true;
                                         return false;
                                       }));
  }
  return runs;
}

absl::StatusOr<std::vector<v1::DueStep>> DueSteps(const Database& database, v1::StepCheck check,
                                                  uint32_t run, uint64_t first, size_t most) {
  const keys::Table table = MarksOf(check);
  std::vector<v1::DueStep> steps;
  if (most == 0) return steps;
  ABSL_RETURN_IF_ERROR(database.Scan(keys::Prefix(table, run), keys::Step(table, run, first),
                                     [&](std::string_view at, std::string_view mark) {
                                       steps.emplace_back().set_step(keys::ParseStep(at).second);
                                       steps.back().set_mark(mark);
                                       return steps.size() < most;
                                     }));
  return steps;
}

}  // namespace probe
