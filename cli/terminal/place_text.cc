#include "cli/terminal/place_text.h"

#include "cli/terminal/json_output.h"
#include "common/base/text.h"

namespace probe {

nlohmann::ordered_json PlaceJson(const v1::CallPlace& place) {
  return {{"name", place.name()},
          {"op", place.op()},
          {"rank", place.rank()},
          {"step", place.step()},
          {"phase", Word(place.phase())},
          {"id", absl::StrCat(place.rank(), ":", place.attempt(), ":", place.sequence())},
          {"attempt", place.attempt()},
          {"api", OrNull(place.api())},
          {"module", OrNull(place.module())},
          {"source", OrNull(place.source())}};
}

std::string PlaceText(const v1::CallPlace& place) {
  const bool is_operator = place.op().find("::") != std::string::npos;
  return absl::StrCat(place.name(), is_operator ? " (" + place.op() + ")" : "", ", rank ",
                      place.rank(),
                      place.attempt() > 0 ? absl::StrCat(", attempt ", place.attempt()) : "",
                      ", step ", place.step(), ", ", Word(place.phase()));
}

std::string WhereText(const v1::CallPlace& place) {
  return absl::StrCat(place.module(), place.module().empty() || place.source().empty() ? "" : ", ",
                      place.source());
}

}  // namespace probe
