// Passes orders to the ranks that are connected.
#include <map>
#include <set>

#include "server/shard/handlers.h"

namespace probe::shard {

absl::StatusOr<v1::ControlRunResponse> ControlRun(Context& context,
                                                  const v1::ControlRunRequest& request) {
  const auto connected = [&](const AttemptKey& key) { return context.presence.Has(key); };
  ABSL_ASSIGN_OR_RETURN(const uint32_t ranks,
                        context.writer.GiveOrder(context.run.id(), request.control(), connected));
  v1::ControlRunResponse response;
  response.set_ranks(ranks);
  return response;
}

absl::StatusOr<v1::Done> OrderCaptures(Context& context, const v1::OrderCapturesRequest& request) {
  // The ranks of a job mostly want the same, and one order then does for all.
  std::map<std::string, std::pair<v1::Control, std::set<AttemptKey>>> by_order;
  for (const auto& capture : request.captures()) {
    const AttemptKey key = CallKey::Of(context.run.id(), capture.attempt()).attempt;
    ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, context.reader.Attempt(key));
    if (record.order().mode() == v1::Control::MODE_OFF) continue;
    auto& [order, keys] = by_order[capture.order().SerializeAsString()];
    order = capture.order();
    keys.insert(key);
  }
  for (const auto& [_, group] : by_order) {
    const auto wants = [&](const AttemptKey& key) {
      return group.second.contains(key) && context.presence.Has(key);
    };
    ABSL_RETURN_IF_ERROR(context.writer.GiveOrder(context.run.id(), group.first, wants).status());
  }
  return v1::Done();
}

}  // namespace probe::shard
