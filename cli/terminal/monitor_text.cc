#include "cli/terminal/monitor_text.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/json_output.h"
#include "common/base/text.h"
#include "common/record/verdict_text.h"

namespace probe {
namespace {

using Json = nlohmann::ordered_json;

Json Placed(uint64_t step, uint32_t rank, uint32_t attempt, const v1::Series& series) {
  Json object = {{"step", step}, {"rank", rank}, {"attempt", attempt}};
  object.update(SeriesJson(series));
  return object;
}

}  // namespace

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

Json FigureJson(double number) { return NumberJson(number, Spelling::kLong); }

Json SeriesJson(const v1::Series& series) {
  return {{"stream", Word(series.stream())},
          {"name", series.name()},
          {"kind", series.kind()},
          {"pipeline_stage", series.pipeline_stage()},
          {"virtual_stage", series.virtual_stage()},
          {"micro_step", series.has_micro_step() ? Json(series.micro_step()) : Json()}};
}

Json PointJson(const v1::Curve& curve, const v1::Point& point) {
  Json object = Placed(point.step(), curve.rank(), curve.attempt(), curve.series());
  object["norm"] = FigureJson(point.norm());
  object["mean"] = FigureJson(point.mean());
  object["min"] = FigureJson(point.min());
  object["max"] = FigureJson(point.max());
  object["zeros"] = point.has_zeros() ? FigureJson(point.zeros()) : Json();
  object["nans"] = point.nans();
  object["infinities"] = point.infinities();
  return object;
}

Json AlertJson(const v1::RaisedAlert& alert) {
  Json object = Placed(alert.step(), alert.rank(), alert.attempt(), alert.series());
  object["rule"] = alert.rule();
  object["statistic"] = alert.statistic();
  object["value"] = FigureJson(alert.value());
  object["expected"] = alert.has_expected() ? FigureJson(alert.expected()) : Json();
  object["message"] = alert.message();
  return object;
}

}  // namespace probe
