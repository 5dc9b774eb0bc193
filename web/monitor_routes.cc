// The monitor's curves, histograms and alerts.

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "cli/runs/monitor_client.h"
#include "cli/runs/name_filters.h"
#include "cli/terminal/monitor_text.h"
#include "common/base/text.h"
#include "common/record/points.h"
#include "probe/v1/browse.pb.h"
#include "probe/view/page_monitor.pb.h"
#include "web/completeness.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

constexpr size_t kChartsInPage = 12;
constexpr size_t kListedAlerts = 50;
constexpr size_t kDrawnAlerts = 600;
// More lines than this tell nobody anything, and each is read from the store.
constexpr size_t kDrawnRanks = 16;
constexpr uint32_t kPointsOfSmallChart = 400;
constexpr uint32_t kPointsOfLargeChart = 2000;
constexpr uint32_t kStepsOfHeatMap = 64;

view::AlertRow RowOf(const v1::RaisedAlert& alert) {
  view::AlertRow row;
  *row.mutable_alert() = ViewOf(alert);
  row.set_series(absl::StrCat(alert.series().id()));
  row.set_title(SeriesText(alert.series()));
  return row;
}

absl::StatusOr<std::vector<v1::RaisedAlert>> EarliestAlerts(const Subject& subject,
                                                            const v1::MonitorFilter& filter,
                                                            size_t limit) {
  v1::ListAlertsRequest request;
  request.set_run(subject.run);
  *request.mutable_filter() = filter;
  request.set_page_size(limit);
  std::vector<v1::RaisedAlert> alerts;
  ABSL_RETURN_IF_ERROR(
      MonitorClient(subject.connection).ForEachAlert(request, [&](const v1::RaisedAlert& alert) {
        alerts.push_back(alert);
        return alerts.size() < limit;
      }));
  return alerts;
}

absl::StatusOr<v1::ReadHistogramsResponse> Histograms(const Request& request,
                                                      const Subject& subject,
                                                      const v1::MonitorFilter& filter,
                                                      uint32_t max_steps) {
  v1::ReadHistogramsRequest question;
  *question.mutable_filter() = filter;
  question.set_max_steps(max_steps);
  return request.Ask<v1::ReadHistogramsResponse>(subject, question);
}

// The series that have histograms, as the last step has them.
absl::StatusOr<std::vector<v1::Series>> HistogramSeries(const Request& request,
                                                        const Subject& subject,
                                                        v1::MonitorFilter filter) {
  filter.clear_steps();
  std::vector<v1::Series> series;
  ABSL_ASSIGN_OR_RETURN(const auto last, Histograms(request, subject, filter, 1));
  for (const auto& history : last.histories()) series.push_back(history.series());
  return series;
}

absl::StatusOr<view::Monitoring> MonitorRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  const MonitorClient monitor(subject.connection);
  ABSL_ASSIGN_OR_RETURN(const auto progress, monitor.Progress(subject.run));
  ABSL_ASSIGN_OR_RETURN(auto series, monitor.Series(subject.run, {}));
  ABSL_ASSIGN_OR_RETURN(const auto with_histograms, HistogramSeries(request, subject, {}));
  series.insert(series.end(), with_histograms.begin(), with_histograms.end());
  ABSL_ASSIGN_OR_RETURN(const auto earliest, EarliestAlerts(subject, {}, kListedAlerts));
  ABSL_ASSIGN_OR_RETURN(const auto completeness, AlertCompleteness(subject, progress));
  const MonitorTotals totals(progress);
  view::Monitoring out;
  for (const v1::Series& each : series) {
    const std::string stream = Word(each.stream());
    if (out.streams().empty() || *out.streams().rbegin() != stream) out.add_streams(stream);
  }
  for (const v1::RaisedAlert& alert : earliest) *out.add_alerts() = RowOf(alert);
  out.set_text(totals.Text());
  out.set_connected(totals.connected);
  out.set_alert_count(totals.alerts);
  out.set_non_finite(totals.some_non_finite);
  *out.mutable_completeness() = ViewOf(completeness, totals.alerts > 0);
  return out;
}

absl::StatusOr<v1::MonitorFilter> FilterOf(const Request& request) {
  v1::MonitorFilter filter;
  if (const std::string word = request.Text("stream"); !word.empty()) {
    const auto stream = FromWord<v1::Reading::Stream>(word);
    if (!stream)
      return absl::InvalidArgumentError("stream must be one of " + AllWords<v1::Reading::Stream>());
    filter.add_streams(*stream);
  }
  // A person who types into a box expects any part of a name to do.
  if (const std::string part = request.Text("name"); !part.empty())
    filter.add_names("*" + part + "*");
  if (!request.Text("series").empty()) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t series, request.Number("series"));
    filter.add_series(series);
  }
  ABSL_ASSIGN_OR_RETURN(const v1::Filter places, request.Filter());
  *filter.mutable_ranks() = places.ranks();
  v1::MonitorFilter::Steps& steps = *filter.add_steps();
  ABSL_ASSIGN_OR_RETURN(const uint64_t first, request.Number("from", 0));
  ABSL_ASSIGN_OR_RETURN(const uint64_t last, request.Number("to", UINT64_MAX));
  steps.set_first(first);
  steps.set_last(last);
  return filter;
}

// Of too many ranks, those with the earliest alerts, and then others from all over the job.
std::set<uint32_t> RanksToDraw(const std::vector<uint32_t>& ranks,
                               const std::vector<v1::RaisedAlert>& alerts) {
  std::set<uint32_t> drawn;
  for (auto alert = alerts.begin(); alert != alerts.end() && drawn.size() < kDrawnRanks / 2;
       ++alert) {
    drawn.insert(alert->rank());
  }
  const size_t others = ranks.size() <= kDrawnRanks ? ranks.size() : kDrawnRanks - drawn.size();
  for (size_t i = 0; i < others; ++i) drawn.insert(ranks[i * ranks.size() / others]);
  return drawn;
}

void Describe(const v1::Curve& curve, v1::Statistic statistic, view::Curve& out) {
  out.set_rank(curve.rank());
  out.set_attempt(curve.attempt());
  out.set_thinned(curve.left_out() > 0);
  for (const v1::Point& point : curve.points()) {
    if (statistic == v1::STATISTIC_ZEROS && !point.has_zeros()) continue;
    out.add_steps(point.step());
    out.add_values(ValueOf(point, statistic));
  }
}

// Keeps the series of that tensor. Streams name a layer's tensors differently, as "2.weight" and
// "2.output", so where there is no such tensor, it keeps those of the same layer.
void KeepTensor(std::string_view name, std::vector<v1::Series>& series) {
  const auto layer = [](std::string_view tensor) { return tensor.substr(0, tensor.rfind('.')); };
  const bool there = std::ranges::count(series, name, &v1::Series::name) > 0;
  std::erase_if(series, [&](const v1::Series& each) {
    return there ? each.name() != name : layer(each.name()) != layer(name);
  });
}

view::Chart& AddChart(const v1::Series& series, view::Charts& out) {
  view::Chart& chart = *out.add_charts();
  chart.set_series(absl::StrCat(series.id()));
  chart.set_tensor(series.name());
  chart.set_title(SeriesText(series));
  return chart;
}

absl::Status AddHeatMaps(const Request& request, const Subject& subject,
                         const v1::MonitorFilter& filter, view::Charts& out) {
  ABSL_ASSIGN_OR_RETURN(const auto read, Histograms(request, subject, filter, kStepsOfHeatMap));
  for (const auto& history : read.histories()) {
    view::Histograms& histograms = *AddChart(history.series(), out).mutable_histograms();
    histograms.set_rank(read.rank());
    for (const auto& histogram : history.histograms()) {
      view::Histograms::Step& step = *histograms.add_steps();
      step.set_step(histogram.step());
      *step.mutable_counts() = histogram.counts();
    }
  }
  return absl::OkStatus();
}

// Adds the charts of the series that `asked` names, in the order of `shown`.
absl::Status AddCurves(const Subject& subject, v1::ReadCurvesRequest& asked,
                       std::span<const v1::Series> shown,
                       const std::vector<v1::RaisedAlert>& alerts, view::Charts& out) {
  std::map<uint64_t, view::Chart*> charts;
  for (const v1::Series& series : shown) charts[series.id()] = &AddChart(series, out);
  for (const v1::RaisedAlert& alert : alerts) {
    if (view::Chart* chart = charts[alert.series().id()]) *chart->add_alerts() = RowOf(alert);
  }
  return MonitorClient(subject.connection).ForEachCurve(asked, [&](const v1::Curve& curve) {
    view::Chart* const chart = charts[curve.series().id()];
    if (chart != nullptr) Describe(curve, asked.statistic(), *chart->add_curves());
  });
}

absl::StatusOr<view::Charts> CurvesRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  const MonitorClient monitor(subject.connection);
  v1::ReadCurvesRequest asked;
  asked.set_run(subject.run);
  v1::MonitorFilter& filter = *asked.mutable_filter();
  ABSL_ASSIGN_OR_RETURN(filter, FilterOf(request));
  const std::string word = request.Text("statistic");
  const auto statistic = FromWord<v1::Statistic>(word.empty() ? "norm" : word);
  if (!statistic)
    return absl::InvalidArgumentError("statistic must be one of " + AllWords<v1::Statistic>());
  asked.set_statistic(*statistic);

  const bool heat_maps = std::ranges::any_of(filter.streams(), [](int stream) {
    return stream == v1::Reading::STREAM_ADAM_UPDATE || stream == v1::Reading::STREAM_ADAM_RATIO;
  });
  const auto list = [&](const v1::MonitorFilter& which) {
    return heat_maps ? HistogramSeries(request, subject, which)
                     : monitor.Series(subject.run, which);
  };
  ABSL_ASSIGN_OR_RETURN(const auto notes, ResolveNames(list, filter));
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Series> series, list(filter));
  if (const std::string tensor = request.Text("tensor"); !tensor.empty())
    KeepTensor(tensor, series);
  if (series.empty()) return view::Charts();
  ABSL_ASSIGN_OR_RETURN(uint64_t first, request.Number("first", 0));
  first = std::min<uint64_t>(first, series.size() - 1) / kChartsInPage * kChartsInPage;
  const auto shown =
      std::span(series).subspan(first, std::min(kChartsInPage, series.size() - first));
  filter.clear_series();
  for (const v1::Series& each : shown) filter.add_series(each.id());
  view::Charts answer;
  answer.set_total(series.size());
  answer.set_first(first);
  answer.set_page_size(kChartsInPage);
  Assign(answer.mutable_notes(), notes);
  if (heat_maps) {
    ABSL_RETURN_IF_ERROR(AddHeatMaps(request, subject, filter, answer));
    return answer;
  }
  asked.set_max_points(shown.size() == 1 ? kPointsOfLargeChart : kPointsOfSmallChart);

  ABSL_ASSIGN_OR_RETURN(const auto alerts, EarliestAlerts(subject, filter, kDrawnAlerts));
  // Only the ranks of one pipeline stage have a series, and their last step shows which they are.
  v1::ReadCurvesRequest latest = asked;
  latest.set_latest(true);
  latest.mutable_filter()->clear_steps();
  std::set<uint32_t> ranks;
  ABSL_RETURN_IF_ERROR(
      monitor.ForEachCurve(latest, [&](const v1::Curve& curve) { ranks.insert(curve.rank()); }));
  if (ranks.size() > kDrawnRanks) {
    const std::set<uint32_t> drawn = RanksToDraw({ranks.begin(), ranks.end()}, alerts);
    filter.mutable_ranks()->Assign(drawn.begin(), drawn.end());
  }
  ABSL_RETURN_IF_ERROR(AddCurves(subject, asked, shown, alerts, answer));
  answer.set_ranks(ranks.size());
  answer.set_more_alerts(alerts.size() == kDrawnAlerts);
  return answer;
}

}  // namespace

void AddMonitorRoutes(Routes& routes) {
  routes.Add(MonitorRoute);
  routes.Add(CurvesRoute);
}

}  // namespace probe::ui
