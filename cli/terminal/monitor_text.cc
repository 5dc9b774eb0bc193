#include "cli/terminal/monitor_text.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/record/verdict_text.h"

namespace probe {

std::string SeriesText(const v1::Series& series) {
  std::vector<std::string> notes;
  // The kind of any other stream says no more than the stream does.
  if (series.stream() == v1::Reading::STREAM_COMMUNICATION) notes.push_back(series.kind());
  if (series.pipeline_stage() > 0) notes.push_back(absl::StrCat("stage ", series.pipeline_stage()));
  if (series.virtual_stage() > 0) notes.push_back(absl::StrCat("chunk ", series.virtual_stage()));
  if (series.micro_step() > 0) notes.push_back(absl::StrCat("micro ", series.micro_step()));
  return notes.empty() ? series.name()
                       : absl::StrCat(series.name(), " [", absl::StrJoin(notes, ", "), "]");
}

std::string RankText(uint32_t rank, uint32_t attempt) {
  return attempt == 0 ? absl::StrCat(rank) : absl::StrCat(rank, ":", attempt);
}

std::string PlaceText(uint64_t step, uint32_t rank, uint32_t attempt, const v1::Series& series) {
  return absl::StrCat("step ", step, ", rank ", RankText(rank, attempt), ": ",
                      Spaced(Word(series.stream())), " of ", SeriesText(series));
}

std::string AlertFigures(const v1::RaisedAlert& alert) {
  return absl::StrCat(alert.statistic(), " ", Brief(alert.value()),
                      alert.has_expected() ? ", against " + Brief(alert.expected()) : "");
}

}  // namespace probe
