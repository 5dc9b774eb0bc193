// Walks the arguments of a probe_call.
#pragma once

#include <span>

#include "client/capture/session.h"
#include "common/operators/value_roles.h"

namespace probe::capture {

// Calls visit(value, position) for each tensor and number that the call reads, with the position of
// the argument or parameter that it lies in.
template <typename Visit>
void ForEachValueRead(const probe_call& call, ValueRole role, Visit visit) {
  const Session& session = Session::Get();
  size_t position = 0;
  int64_t items = 0;  // That are still to come of the present argument.
  bool read = true;
  for (const probe_value& value : std::span(call.values, call.results_begin)) {
    if (items == 0) {
      read = ReadsArgument(role, position++, session.Text(value.name));
    } else {
      --items;
    }
    if (value.kind == PROBE_LIST || value.kind >= PROBE_DICT) {
      items += value.integer;
    } else if (read) {
      visit(value, position - 1);
    }
  }
}

// The role of the call's operator or API. A module's name means nothing.
inline ValueRole ValueRoleOf(const probe_call& call, bool named_by_user) {
  return named_by_user ? ValueRole::kComputes
                       : probe::ValueRoleOf(Session::Get().Text(call.op.name));
}

}  // namespace probe::capture
