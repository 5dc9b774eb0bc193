// Applies `scope`, `list`, `tensor_list` and `data_mode`, and tells the client which entries have
// matched. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// How much of a call's tensors is read.
enum class Depth : uint8_t { kGeometry, kStatistics, kBytes };

enum class Direction : uint8_t { kForward, kBackward };

// What `list` and `tensor_list` make of a call's two records. The calls inside it start from these.
struct Marks {
  uint8_t listed = 0;  // A bit for each Direction.
  uint8_t with_bytes = 0;
};

// `outer` are the marks of the surrounding call. An entry counts as matched only by a call that is
// `recordable`: one that can have a record at this level, or operators that can.
Marks MarksOfApi(probe_label api, Marks outer, bool recordable);
Marks MarksOfModule(probe_label module, Marks outer, bool recordable);
Marks MarksOfParameterGradients(uint32_t module, Marks of_module);
// `base` is a name such as "addmm". Without an API, `api` is empty.
Marks MarksOfOperator(probe_label base, probe_label api, Direction direction, Marks outer);

// These follow the stretch that `scope` bounds.
enum class Unit : uint8_t { kApi, kModule };
void EnterStretch(Unit unit, probe_label label, Direction direction);
void LeaveStretch(Unit unit, probe_label label, Direction direction);

// How much to read of a record that is made now; nothing if it is left out.
std::optional<Depth> DepthOf(Marks marks, Direction direction);
// The same, whatever `scope` says.
std::optional<Depth> DepthAnywhere(Marks marks, Direction direction);

}  // namespace probe::capture
