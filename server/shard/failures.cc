// Finds when a failing operator last passed, and keeps the failures that a server has passed on.

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "server/shard/handlers.h"
#include "server/store/result_keys.h"

namespace probe::shard {

absl::StatusOr<v1::FindLastPassesResponse> FindLastPasses(
    Context& context, const v1::FindLastPassesRequest& request) {
  const uint32_t run = context.run.id();
  // The tallies tell which operators have any earlier pass, so no search is in vain.
  std::map<uint64_t, std::set<std::string>> wanted;  // By the step that they must lie before.
  std::map<std::string, uint64_t> passes;
  ABSL_RETURN_IF_ERROR(context.database.Scan(
      keys::Prefix(keys::Table::kTally, run), "",
      [&](auto, std::string_view value) -> absl::StatusOr<bool> {
        ABSL_ASSIGN_OR_RETURN(const auto tally, ParseStored<stored::Tally>(value));
        const v1::Result& first = tally.first();
        const auto before = request.before().find(first.op());
        if (before == request.before().end() || first.verdict().outcome() != v1::OUTCOME_PASS)
          return true;
        passes[first.op()] += tally.calls();
        if (first.step() < before->second) wanted[before->second].insert(first.op());
        return true;
      }));

  v1::FindLastPassesResponse response;
  for (auto& [before, ops] : wanted) {
    const auto question = [&](const std::string& op) {
      return LastPassCache::Question(run, op, before, passes[op]);
    };
    std::erase_if(ops, [&](const std::string& op) {
      const std::optional<uint64_t> known = context.last_passes.Find(question(op));
      if (known) (*response.mutable_steps())[op] = *known;
      return known.has_value();
    });
    if (ops.empty()) continue;
    v1::Result result;
    ABSL_RETURN_IF_ERROR(context.database.ScanBackward(
        keys::Results(run, Severity::kPasses), keys::ResultsOfStep(run, Severity::kPasses, before),
        [&](auto, std::string_view value) -> absl::StatusOr<bool> {
          ABSL_RETURN_IF_ERROR(ParseStored(value, result));
          if (ops.erase(result.op()) > 0) {
            (*response.mutable_steps())[result.op()] = result.step();
            context.last_passes.Add(question(result.op()), result.step());
          }
          return !ops.empty();
        }));
  }
  return response;
}

absl::StatusOr<v1::Done> NoteFailures(Context& context, const v1::NoteFailuresRequest& request) {
  for (const v1::Failure& failure : request.failures()) {
    ABSL_RETURN_IF_ERROR(
        context.writer.notices().Update(context.run.id(), failure, [&](stored::Notice& notice) {
          if (!notice.described()) {
            *notice.mutable_failure() = failure;
            notice.set_described(true);
            notice.set_shared(true);
          }
          if (request.post() && notice.posting() == stored::Notice::POSTING_UNSPECIFIED)
            notice.set_posting(stored::Notice::POSTING_DUE);
        }));
  }
  return v1::Done();
}

}  // namespace probe::shard
