#include "cli/terminal/place_text.h"

#include "common/base/text.h"

namespace probe {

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
