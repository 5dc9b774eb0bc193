#include "client/capture/filter.h"

#include <atomic>
#include <string>

#include "client/capture/session.h"

namespace probe::capture {
namespace {

std::atomic<bool> stretch_open = false;
// A name comes once in a step, though several autograd nodes may bear it.
std::atomic<uint64_t> turn_of_closing = 0;

const probe_settings& Settings() { return Session::Get().settings(); }

bool AnyList() { return *Settings().list != nullptr || *Settings().tensor_list != nullptr; }

uint8_t Bit(Direction direction) { return direction == Direction::kForward ? 1 : 2; }

const char* Word(Direction direction) {
  return direction == Direction::kForward ? ".forward" : ".backward";
}

std::string Text(uint32_t name) { return std::string(Session::Get().Text(name)); }

std::string Number(probe_label label) { return "." + std::to_string(label.index); }

std::string ApiName(probe_label api, Direction direction) {
  return Text(api.name) + Number(api) + Word(direction);
}

void Mark(const std::string& name, Direction direction, Marks& marks, bool recordable = true) {
  const auto mark = [&](probe_filter filter, const char* const* entries, uint8_t& bits) {
    for (size_t i = 0; entries[i] != nullptr; ++i) {
      if (name.find(entries[i]) == std::string::npos) continue;
      bits |= Bit(direction);
      if (recordable) {
        probe_note_match(Session::Get().client(), filter, i, direction == Direction::kBackward);
      }
    }
  };
  mark(PROBE_LIST_FILTER, Settings().list, marks.listed);
  mark(PROBE_TENSOR_LIST_FILTER, Settings().tensor_list, marks.with_bytes);
}

template <typename NameOf>
Marks MarkBoth(Marks outer, bool recordable, NameOf name_of) {
  // Only at this level is everything inside a listed module kept.
  Marks marks{.listed = Settings().level == PROBE_MIX ? outer.listed : uint8_t{0}};
  for (const Direction direction : {Direction::kForward, Direction::kBackward}) {
    Mark(name_of(direction), direction, marks, recordable);
  }
  return marks;
}

bool IsEnd(const probe_scope_end& end, Unit unit, probe_label label, Direction direction) {
  return end.label.name == label.name && end.label.index == label.index && label.name != 0 &&
         (end.module != 0) == (unit == Unit::kModule) &&
         (end.backward != 0) == (direction == Direction::kBackward);
}

}  // namespace

Marks MarksOfApi(probe_label api, Marks outer, bool recordable) {
  // Where APIs have no records, their operators go with the module.
  if (!AnyList() || Settings().level == PROBE_L0) return outer;
  return MarkBoth(outer, recordable, [&](Direction direction) { return ApiName(api, direction); });
}

Marks MarksOfModule(probe_label module, Marks outer, bool recordable) {
  if (!AnyList()) return outer;
  return MarkBoth(outer, recordable, [&](Direction direction) {
    return "Module." + Text(module.name) + Word(direction) + Number(module);
  });
}

Marks MarksOfParameterGradients(uint32_t module, Marks of_module) {
  if (!AnyList()) return of_module;
  Marks marks{.listed = of_module.listed};
  Mark("Module." + Text(module) + ".parameters_grad", Direction::kBackward, marks);
  return marks;
}

Marks MarksOfOperator(probe_label base, probe_label api, Direction direction, Marks outer) {
  if (!AnyList() || Settings().level == PROBE_L2) return outer;
  const std::string place = api.name == 0 ? "Aten." : ApiName(api, direction) + "/";
  Mark(place + Text(base.name) + Number(base), direction, outer);
  return outer;
}

void EnterStretch(Unit unit, probe_label label, Direction direction) {
  for (const size_t end : {0, 1}) {
    if (IsEnd(Settings().scope[end], unit, label, direction)) {
      probe_note_match(Session::Get().client(), PROBE_SCOPE_FILTER, end, /*backward=*/0);
    }
  }
  if (IsEnd(Settings().scope[0], unit, label, direction) &&
      turn_of_closing != Session::Get().turn()) {
    stretch_open = true;
  }
}

void LeaveStretch(Unit unit, probe_label label, Direction direction) {
  if (IsEnd(Settings().scope[1], unit, label, direction) && stretch_open.exchange(false)) {
    turn_of_closing = Session::Get().turn();
  }
}

std::optional<Depth> DepthOf(Marks marks, Direction direction) {
  if (Settings().scope[0].label.name != 0 && !stretch_open) return std::nullopt;
  return DepthAnywhere(marks, direction);
}

std::optional<Depth> DepthAnywhere(Marks marks, Direction direction) {
  const probe_settings& settings = Settings();
  if (direction == Direction::kBackward && AnyList()) probe_note_backward(Session::Get().client());
  if ((direction == Direction::kForward ? settings.forward : settings.backward) == 0 ||
      (*settings.list != nullptr && (marks.listed & Bit(direction)) == 0)) {
    return std::nullopt;
  }
  const Plan plan = Session::Get().plan();
  if (!plan.values) return Depth::kGeometry;
  return plan.bytes || (marks.with_bytes & Bit(direction)) != 0 ? Depth::kBytes
                                                                : Depth::kStatistics;
}

}  // namespace probe::capture
