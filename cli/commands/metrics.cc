// `probe metrics` shows the monitor's statistics over steps and ranks. docs/alerts.md describes it.

#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/commands/commands.h"
#include "cli/commands/monitor/options.h"
#include "cli/commands/monitor/rows.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/monitor_client.h"
#include "cli/runs/name_filters.h"
#include "cli/terminal/monitor_text.h"
#include "cli/terminal/progress.h"
#include "common/record/points.h"

namespace probe {
namespace {

struct MetricsOptions : MonitorOptions {
  v1::Statistic statistic = v1::STATISTIC_NORM;
  uint32_t points = 0;  // 0: all.
  bool latest = false;
};

v1::ReadCurvesRequest RequestFor(const MetricsOptions& options) {
  v1::ReadCurvesRequest request;
  request.set_run(options.run);
  *request.mutable_filter() = options.filter;
  request.set_max_points(options.points);
  request.set_statistic(options.statistic);
  request.set_latest(options.latest);
  return request;
}

absl::Status NothingChosen(const MonitorClient& monitor, const MetricsOptions& options,
                           const MonitorTotals& totals) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Series> series, monitor.Series(options.run, {}));
  std::vector<std::string> names(series.size());
  std::ranges::transform(series, names.begin(), &v1::Series::name);
  const auto& asked = options.filter.names();
  const auto nearest = asked.empty() ? std::nullopt : Nearest(asked[0], names);
  return absl::NotFoundError(absl::StrCat(
      "no reading meets the filters; the run has ", totals.Text(),
      nearest && *nearest != asked[0] ? "; did you mean --name " + ShellWord(*nearest) + "?" : ""));
}

bool Lacks(const v1::Point& point, v1::Statistic statistic) {
  return statistic == v1::STATISTIC_ZEROS && !point.has_zeros();
}

void NoteUncountedZeros() {
  Note(
      R"(some readings have no count of zeros, which the monitor makes only if its "ops" has "zeros")");
}

// One series in the latest step that any rank has sent of it.
class MergedSeries {
 public:
  explicit MergedSeries(v1::Series series) : series_(std::move(series)) {}
  uint64_t id() const { return series_.id(); }

  void Add(const v1::Curve& curve, v1::Statistic statistic) {
    // A rank's later attempt takes the place of its earlier one.
    if (!values_.empty() && values_.back().rank == curve.rank()) values_.pop_back();
    const v1::Point& point = *curve.points().rbegin();
    values_.push_back({ValueOf(point, statistic), point.step(), curve.rank(), curve.attempt(),
                       Lacks(point, statistic)});
  }

  std::vector<std::string> Row() {
    const bool lacking = std::ranges::all_of(values_, &Value::lacking);
    if (!lacking) std::erase_if(values_, [](const Value& each) { return each.lacking; });
    const auto [first, last] = std::ranges::minmax(values_, {}, &Value::step);
    // NaN counts as the greatest, so that it shows.
    std::ranges::stable_sort(values_, {}, [](const Value& each) {
      return std::pair(std::isnan(each.value), std::isnan(each.value) ? 0 : each.value);
    });
    const bool alike = lacking || values_.front().value == values_.back().value;
    const auto extreme = [&](const Value& each) {
      return alike ? ""
                   : absl::StrCat(Brief(each.value), " (rank ", RankText(each.rank, each.attempt),
                                  ")");
    };
    return {Word(series_.stream()),
            SeriesText(series_),
            first.step == last.step ? absl::StrCat(last.step)
                                    : absl::StrCat(first.step, "-", last.step),
            absl::StrCat(values_.size()),
            lacking ? "-" : Brief(values_[(values_.size() - 1) / 2].value),
            extreme(values_.front()),
            extreme(values_.back())};
  }

 private:
  struct Value {
    double value;
    uint64_t step;
    uint32_t rank, attempt;
    bool lacking;
  };
  v1::Series series_;
  std::vector<Value> values_;
};

// Returns how many series there are.
absl::StatusOr<uint64_t> PrintLatest(const MonitorClient& monitor, const MetricsOptions& options,
                                     const MonitorTotals& totals) {
  v1::ReadCurvesRequest request = RequestFor(options);
  request.set_latest(true);
  std::vector<std::vector<std::string>> rows = {
      {"STREAM", "NAME", "STEP", "RANKS", "MEDIAN", "LEAST", "GREATEST"}};
  std::optional<MergedSeries> merged;
  bool lacking = false;
  ABSL_RETURN_IF_ERROR(monitor.ForEachCurve(request, [&](const v1::Curve& curve) {
    if (merged && merged->id() != curve.series().id())
      rows.push_back(std::exchange(merged, {})->Row());
    if (!merged) merged.emplace(curve.series());
    merged->Add(curve, options.statistic);
    lacking |= Lacks(*curve.points().rbegin(), options.statistic);
  }));
  if (!merged) return 0;
  rows.push_back(merged->Row());
  Print("Run ", options.run, ": ", totals.Text(), ". The latest ", Word(options.statistic), ":");
  Print();
  PrintTable(rows);
  if (lacking) NoteUncountedZeros();
  return rows.size() - 1;
}

// The columns are fixed, since rows are printed as they come.
constexpr char kRowFormat[] = "%-8s %-5s %-10s %-10s %-10s %-10s %-8s %-6s %-20s %s";

void PrintRow(const v1::Curve& curve, const v1::Point& point) {
  Print(absl::StrFormat(kRowFormat, absl::StrCat(point.step()),
                        RankText(curve.rank(), curve.attempt()), Brief(point.norm()),
                        Brief(point.mean()), Brief(point.min()), Brief(point.max()),
                        point.has_zeros() ? Brief(point.zeros()) : "-", absl::StrCat(point.nans()),
                        Word(curve.series().stream()), SeriesText(curve.series())));
}

// Returns how many readings there were.
absl::StatusOr<uint64_t> ListReadings(const MonitorClient& monitor, const MetricsOptions& options) {
  v1::ReadCurvesRequest request = RequestFor(options);
  RowOutput output(options, view::Reading());
  ABSL_RETURN_IF_ERROR(output.Flush());
  Progress progress;
  uint64_t readings = 0, left_out = 0;
  bool lacking = false;
  const auto look = [&]() -> absl::StatusOr<bool> {
    ABSL_RETURN_IF_ERROR(monitor.ForEachCurve(request, [&](const v1::Curve& curve) {
      if (readings == 0 && !output.wanted()) {
        Print(absl::StrFormat(kRowFormat, "STEP", "RANK", "NORM", "MEAN", "MIN", "MAX", "ZEROS",
                              "NANS", "STREAM", "NAME"));
      }
      for (const v1::Point& point : curve.points()) {
        output.wanted() ? output.Add(ViewOf(curve, point)) : PrintRow(curve, point);
        lacking |= Lacks(point, options.statistic);
      }
      readings += curve.points_size();
      left_out += curve.left_out();
      if (output.wanted() && !options.json) progress.Show("wrote " + Counted(readings, "reading"));
    }));
    ABSL_RETURN_IF_ERROR(output.Flush());
    return true;
  };
  ABSL_RETURN_IF_ERROR(options.follow ? monitor.Follow(options.run, look) : look().status());
  if (lacking) NoteUncountedZeros();
  if (left_out > 0) Note("--points left out ", Counted(left_out, "reading"));
  if (readings > 0 && !options.csv_file.empty()) {
    Note("wrote ", Counted(readings, "reading"), " to ", options.csv_file);
  }
  return readings;
}

absl::StatusOr<Exit> RunMetrics(const Connection& server, const MetricsOptions& options) {
  const MonitorClient monitor(server);
  uint64_t shown = 0;
  if (options.follow) {
    ABSL_ASSIGN_OR_RETURN(shown, ListReadings(monitor, options));
  }
  ABSL_ASSIGN_OR_RETURN(const auto progress, monitor.Progress(options.run));
  const MonitorTotals totals(progress);
  ABSL_RETURN_IF_ERROR(ExpectReadings(options.run, totals));
  const bool lists = options.all || options.json || !options.csv_file.empty() ||
                     options.points > 0 || !options.filter.names().empty() ||
                     !options.filter.steps().empty();
  if (!options.follow) {
    ABSL_ASSIGN_OR_RETURN(
        shown, lists ? ListReadings(monitor, options) : PrintLatest(monitor, options, totals));
  }
  if (shown == 0) return NothingChosen(monitor, options, totals);
  // It lists figures and gives no verdict, so its gaps do not decide its exit status.
  ABSL_ASSIGN_OR_RETURN(const auto completeness,
                        CompletenessOfReadings(server, options.run, options.filter, progress));
  for (const std::string& line : GapLines(completeness)) Note(line);
  if (totals.alerts > 0) {
    Note("the run has ", Counted(totals.alerts, "alert"), "; `probe alerts` lists them");
  }
  return Exit::kNothingFound;
}

}  // namespace

void AddMetricsCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "metrics",
      .summary = "Show the monitor's statistics, over steps and ranks",
      .examples = {{"The latest norm of every tensor, across ranks", "metrics long-run"},
                   {"One layer's gradients, thinned",
                    "metrics long-run --stream reduced_gradient --name 3.mlp --points 200"}}};
  auto& options = line.Keep<MetricsOptions>();
  CLI::App& command = line.Add(help, [&](const Connection& server) {
    ResolveNamesAloud(server, options.run, options.filter);
    return RunMetrics(server, options);
  });
  AddMonitorOptions(command, options, "reading");
  AddList(command, "--statistic",
          "What the overview shows and --points keeps: " + AllWords<v1::Statistic>(),
          [&options](const std::string& word) {
            options.statistic = FromWord<v1::Statistic>(word).value_or(v1::STATISTIC_UNSPECIFIED);
            return options.statistic != v1::STATISTIC_UNSPECIFIED;
          });
  command
      .add_option("--points", options.points,
                  "Thin each rank's series to this many readings, keeping its spikes")
      ->check(CLI::Range(8, 100'000));
  command.add_flag("--latest", options.latest, "Only the last step of each rank");
}

}  // namespace probe
