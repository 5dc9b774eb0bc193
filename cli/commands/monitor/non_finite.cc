#include "cli/commands/monitor/non_finite.h"

#include <set>
#include <tuple>

#include "absl/status/status_macros.h"
#include "cli/terminal/monitor_text.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress.h"
#include "common/record/reading_streams.h"

namespace probe {
namespace {

using Reading = v1::Reading;

// The fewest that a curve can be thinned to.
constexpr uint32_t kPoints = 8;

class Search {
 public:
  void Add(const v1::Curve& curve) {
    const v1::Series& series = curve.series();
    if (PartOf(series.stream()) <= StepPart::kBackward) {
      last_micro_step_ = std::max(last_micro_step_, series.micro_step());
    }
    const auto point = std::ranges::find_if(curve.points(), [&](const auto& p) {
      return IsNonFinite(series.stream(), series.kind(), p);
    });
    if (point == curve.points().end()) return;
    if (MayHoldMask(series.stream())) unsure_.insert(series.id());
    if (point->step() > step_) return;
    if (point->step() < std::exchange(step_, point->step())) found_.clear();
    found_.push_back({series, curve.rank(), curve.attempt(), *point});
  }

  // Of the earliest so far.
  uint64_t step() const { return step_; }
  // Series with a NaN, of which thinning keeps the step with the most, and not the first.
  const std::set<uint64_t>& unsure() const { return unsure_; }

  std::optional<NonFiniteReading> Earliest() const {
    if (found_.empty()) return std::nullopt;
    return std::ranges::min(found_, {}, [this](const NonFiniteReading& each) {
      const v1::Series& series = each.series;
      const StepPart part = PartOf(series.stream());
      const bool repeats = part <= StepPart::kBackward && series.has_micro_step();
      const int64_t way = part == StepPart::kForward ? 1 : -1;
      return std::tuple(repeats ? series.micro_step() : last_micro_step_, part,
                        way * series.virtual_stage(), way * series.pipeline_stage(), series.order(),
                        each.rank, each.attempt);
    });
  }

 private:
  uint64_t step_ = UINT64_MAX;
  uint32_t last_micro_step_ = 0;
  std::vector<NonFiniteReading> found_;  // In `step_`.
  std::set<uint64_t> unsure_;
};

}  // namespace

std::string NonFiniteReading::Text() const {
  return absl::StrCat(PlaceText(point.step(), rank, attempt, series), " holds ",
                      point.nans() > 0 ? "NaN" : "an infinity");
}

absl::StatusOr<std::optional<NonFiniteReading>> EarliestNonFinite(const MonitorClient& monitor,
                                                                  const std::string& run,
                                                                  const v1::MonitorFilter& filter) {
  const Progress progress("searching the readings for NaN");
  Search search;
  const auto read = [&](v1::ReadCurvesRequest request) {
    request.set_run(run);
    return monitor.ForEachCurve(request, [&](const v1::Curve& curve) { search.Add(curve); });
  };
  // Thinned by its norm, a curve keeps its first point that is not finite. A mask would hide a
  // later NaN there, so those streams are thinned by their count of NaNs.
  for (const bool masks : {true, false}) {
    v1::ReadCurvesRequest thinned;
    thinned.set_max_points(kPoints);
    thinned.set_statistic(masks ? v1::STATISTIC_NANS : v1::STATISTIC_NORM);
    v1::MonitorFilter& chosen = *thinned.mutable_filter() = filter;
    chosen.clear_streams();
    for (int number = Reading::STREAM_ACTIVATION; number <= Reading::Stream_MAX; ++number) {
      const auto stream = static_cast<Reading::Stream>(number);
      if (MayHoldMask(stream) == masks &&
          (filter.streams().empty() || std::ranges::count(filter.streams(), number) > 0)) {
        chosen.add_streams(stream);
      }
    }
    if (!chosen.streams().empty()) ABSL_RETURN_IF_ERROR(read(std::move(thinned)));
  }
  if (!search.unsure().empty()) {
    v1::ReadCurvesRequest whole;
    v1::MonitorFilter& chosen = *whole.mutable_filter() = filter;
    chosen.mutable_series()->Assign(search.unsure().begin(), search.unsure().end());
    if (chosen.steps().empty()) chosen.add_steps()->set_last(UINT64_MAX);
    for (v1::MonitorFilter::Steps& steps : *chosen.mutable_steps()) {
      steps.set_last(std::min(steps.last(), search.step()));
    }
    ABSL_RETURN_IF_ERROR(read(std::move(whole)));
  }
  return search.Earliest();
}

}  // namespace probe
