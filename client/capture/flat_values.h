// Walks the arguments of a probe_call, and hashes its tensors.
#pragma once

#include <span>
#include <string_view>

#include <c10/util/hash.h>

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

// `hash` is 0 or an earlier result. Two small numbers would cancel.
inline uint64_t Mix(uint64_t hash, uint64_t value) { return c10::twang_mix64(hash ^ value) + 1; }

inline bool HasBytes(const probe_tensor& tensor) {
  return (tensor.flags & PROBE_TENSOR_HAS_CONTENT) != 0;
}

// Of a tensor that HasBytes.
inline uint64_t HashOfBytes(const probe_call& call, const probe_tensor& tensor) {
  return std::hash<std::string_view>()(
      {call.bytes + tensor.reference, probe_reference_size(tensor.content_size)});
}

inline uint64_t HashOf(const probe_statistics& statistics) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(&statistics), sizeof statistics});
}

}  // namespace probe::capture
