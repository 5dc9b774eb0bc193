#include "server/store/monitoring_index.h"

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/record/points.h"
#include "common/record/reading_streams.h"

namespace probe {
namespace {

using Reading = v1::Reading;

// The first eight bytes of the digest, which is the same on every kind of machine.
uint64_t NumberOf(std::string_view text) {
  const Digest digest = DigestOf(text);
  uint64_t number = 0;
  for (const char byte : View(digest).substr(0, sizeof number)) {
    number = number << 8 | static_cast<uint8_t>(byte);
  }
  return number;
}

}  // namespace

uint64_t SeriesId(const v1::Monitoring& monitoring, const Reading& reading) {
  const std::string& name = reading.name().text();
  return NumberOf(absl::StrCat(reading.stream(), " ", monitoring.pipeline_stage(), " ",
                               reading.virtual_stage(), " ",
                               reading.has_micro_step() ? int64_t{reading.micro_step()} : -1, " ",
                               name.size(), " ", name, reading.kind().text()));
}

v1::Series SeriesOf(const v1::Monitoring& monitoring, const Reading& reading) {
  v1::Series series;
  series.set_id(SeriesId(monitoring, reading));
  series.set_stream(reading.stream());
  series.set_name(reading.name().text());
  series.set_kind(reading.kind().text());
  series.set_pipeline_stage(monitoring.pipeline_stage());
  series.set_virtual_stage(reading.virtual_stage());
  if (reading.has_micro_step()) series.set_micro_step(reading.micro_step());
  series.set_order(reading.order());
  series.set_dtype(reading.dtype());
  *series.mutable_shape() = reading.shape();
  return series;
}

uint32_t LastMicroStep(const v1::Monitoring& monitoring) {
  std::optional<uint32_t> last;
  for (const Reading& reading : monitoring.readings()) {
    if (reading.has_micro_step() && PartOf(reading.stream()) <= StepPart::kBackward)
      last = std::max(last.value_or(0), reading.micro_step());
  }
  return last.value_or(UINT32_MAX);
}

KeyedAlert AlertOn(const AttemptKey& key, uint64_t step, const v1::Series& series,
                   uint32_t last_micro_step, uint64_t number) {
  const StepPart part = PartOf(series.stream());
  // Everything after the forward pass goes from the last stage of a pipeline to the first.
  const uint32_t flip = part == StepPart::kForward ? 0 : UINT32_MAX;
  const uint32_t micro_step = part > StepPart::kBackward ? UINT32_MAX
                              : series.has_micro_step()  ? series.micro_step()
                                                         : last_micro_step;
  KeyedAlert keyed{
      keys::Alert(key, step,
                  {micro_step, static_cast<uint32_t>(part), series.virtual_stage() ^ flip,
                   series.pipeline_stage() ^ flip, series.order()},
                  series.id(), number)};
  keyed.alert.set_rank(key.rank);
  keyed.alert.set_attempt(key.attempt);
  keyed.alert.set_step(step);
  keyed.alert.mutable_series()->set_id(series.id());
  return keyed;
}

MonitoringIndex IndexOf(const AttemptKey& key, const v1::Call& call) {
  const v1::Monitoring& monitoring = call.monitoring();
  MonitoringIndex index;
  index.points.reserve(monitoring.readings_size());
  Reading figures;
  for (int i = 0; i < monitoring.readings_size(); ++i) {
    const Reading& reading = monitoring.readings(i);
    if (!reading.has_statistics()) continue;
    index.non_finite = index.non_finite || IsNonFinite(reading.stream(), reading.kind().text(),
                                                       PointOf(call.step(), reading));
    figures.Clear();
    figures.set_elements(reading.elements());
    *figures.mutable_statistics() = reading.statistics();
    if (reading.has_near_zero_count()) figures.set_near_zero_count(reading.near_zero_count());
    const uint64_t series = SeriesId(monitoring, reading);
    index.points.push_back({series, keys::Point(key, series, call.step(), reading.order()),
                            figures.SerializeAsString(), i});
  }
  // Numbered from the sequence, so that a step that is sent again keeps its earlier alerts.
  constexpr int kAlertBits = 17;
  uint64_t number = call.sequence() << kAlertBits;
  const uint32_t last_micro_step = LastMicroStep(monitoring);
  for (const v1::Alert& own : monitoring.alerts()) {
    const Reading& reading = monitoring.readings(static_cast<int>(own.reading()));
    index.alerts.push_back(
        AlertOn(key, call.step(), SeriesOf(monitoring, reading), last_micro_step, number++));
    v1::RaisedAlert& alert = index.alerts.back().alert;
    alert.set_rule(own.rule().text());
    alert.set_statistic(own.statistic().text());
    alert.set_value(own.value());
    if (own.has_expected()) alert.set_expected(own.expected());
    alert.set_message(own.message());
  }
  return index;
}

}  // namespace probe
