// Reads series over their steps, and thins the long ones.
#include <map>
#include <optional>

#include "absl/status/status_macros.h"
#include "common/record/points.h"
#include "server/shard/handlers.h"
#include "server/shard/series.h"

namespace probe::shard {
namespace {

using Steps = MonitorChoice::Steps;

constexpr uint32_t kLeastThinnedPoints = 8;
constexpr uint32_t kMostThinnedPoints = 100'000;
constexpr size_t kPointsInScan = 10'000;
constexpr size_t kPageBytes = 1 << 20;

// Keeps of a curve what a picture of all of it would show. Points come in order of their steps.
class Thinner {
 public:
  Thinner(const v1::ReadCurvesRequest& request, Steps span)
      : most_(request.max_points()),
        statistic_(request.statistic()),
        first_step_(span.first),
        // A stretch keeps up to three points, and the ends two more.
        width_(std::min((span.last - span.first) / ((most_ - 2) / 3), UINT64_MAX - 1) + 1) {}

  void Add(const v1::Point& point) {
    const uint64_t number = count_++;
    if (count_ <= most_) all_.push_back(point);
    last_ = point;
    const uint64_t stretch = (point.step() - first_step_) / width_;
    if (std::exchange(stretch_, stretch) != stretch) EndStretch();
    const double value = ValueOf(point, statistic_);
    if (!std::isfinite(value)) {
      if (!not_finite_) not_finite_ = {number, value, point};
      return;
    }
    if (!least_ || value < least_->value) least_ = {number, value, point};
    if (!greatest_ || value > greatest_->value) greatest_ = {number, value, point};
  }

  void Finish(v1::Curve& curve) {
    if (count_ <= most_) return curve.mutable_points()->Add(all_.begin(), all_.end());
    EndStretch();
    kept_[0] = all_.front();
    kept_[count_ - 1] = last_;
    for (const auto& [number, point] : kept_) *curve.add_points() = point;
    curve.set_left_out(count_ - kept_.size());
  }

 private:
  struct Candidate {
    uint64_t number;
    double value;
    v1::Point point;
  };

  void EndStretch() {
    for (std::optional<Candidate>* candidate : {&least_, &greatest_, &not_finite_}) {
      if (auto kept = std::exchange(*candidate, std::nullopt)) kept_[kept->number] = kept->point;
    }
  }

  const uint32_t most_;
  const v1::Statistic statistic_;
  const uint64_t first_step_;
  const uint64_t width_;  // In steps.
  uint64_t count_ = 0;
  uint64_t stretch_ = 0;
  std::vector<v1::Point> all_;  // The first `most_`.
  v1::Point last_;
  std::optional<Candidate> least_, greatest_, not_finite_;
  std::map<uint64_t, v1::Point> kept_;  // By number.
};

// The steps that are wanted of one attempt.
struct Wanted {
  AttemptKey key;
  std::vector<Steps> steps;
};

std::vector<Wanted> WantedSteps(uint32_t run, const v1::ReadCurvesRequest& request,
                                const MonitorChoice& choice,
                                const std::vector<v1::MonitoredAttempt>& attempts) {
  std::map<AttemptKey, uint64_t> given;
  for (const v1::MonitoredAttempt& earlier : request.after()) {
    if (earlier.steps() > 0) given[{run, earlier.rank(), earlier.attempt()}] = earlier.last_step();
  }
  std::vector<Wanted> all;
  for (const v1::MonitoredAttempt& attempt : attempts) {
    if (attempt.steps() == 0 || !choice.AdmitsAttempt(attempt.rank(), attempt.attempt())) continue;
    Wanted wanted{{run, attempt.rank(), attempt.attempt()}};
    uint64_t first = request.latest() ? attempt.last_step() : attempt.first_step();
    if (const auto seen = given.find(wanted.key); seen != given.end()) {
      if (seen->second >= attempt.last_step()) continue;
      first = std::max(first, seen->second + 1);
    }
    for (const Steps& range : choice.steps()) {
      const Steps within{std::max(range.first, first), std::min(range.last, attempt.last_step())};
      if (within.first <= within.last) wanted.steps.push_back(within);
    }
    if (!wanted.steps.empty()) all.push_back(std::move(wanted));
  }
  return all;
}

class CurveReader {
 public:
  CurveReader(const Database& database, const v1::ReadCurvesRequest& request, const Caller& caller,
              Reply<v1::ReadCurvesResponse> reply)
      : database_(database), request_(request), caller_(caller), reply_(reply) {}

  v1::ReadCurvesResponse& page() { return page_; }

  absl::Status Read(const v1::Series& series, const Wanted& wanted) {
    std::optional<Thinner> thinner;
    if (request_.max_points() > 0) {
      thinner.emplace(request_, Steps{wanted.steps.front().first, wanted.steps.back().last});
    }
    v1::Curve curve;
    for (const Steps& range : wanted.steps) {
      // A scan for each page, so that a slow reader does not pin the store's files.
      for (std::string next = keys::Point(wanted.key, series.id(), range.first, 0);
           !next.empty();) {
        if (caller_.Gone()) return ReaderHasGone();
        ABSL_RETURN_IF_ERROR(
            Scan(keys::Points(wanted.key, series.id()), range.last, next, [&](v1::Point point) {
              if (thinner) return thinner->Add(point);
              *curve.add_points() = std::move(point);
            }));
        if (std::cmp_greater_equal(curve.points_size(), kPointsInScan)) {
          ABSL_RETURN_IF_ERROR(Add(series, wanted.key, std::exchange(curve, {})));
        }
      }
    }
    if (thinner) thinner->Finish(curve);
    return Add(series, wanted.key, std::move(curve));
  }

  absl::Status Send() {
    bytes_ = 0;
    v1::ReadCurvesResponse full = std::exchange(page_, {});
    return probe::Send(reply_, full);
  }

 private:
  // Leaves in `next` the key to go on from, or nothing at the end.
  absl::Status Scan(const std::string& prefix, uint64_t last_step, std::string& next,
                    absl::FunctionRef<void(v1::Point)> visit) {
    size_t count = 0;
    v1::Reading reading;
    return database_.Scan(prefix, std::exchange(next, ""),
                          [&](std::string_view at, std::string_view value) -> absl::StatusOr<bool> {
                            const uint64_t step = keys::ParsePoint(at);
                            if (step > last_step) return false;
                            if (count++ == kPointsInScan) return next = at, false;
                            ABSL_RETURN_IF_ERROR(ParseStored(value, reading));
                            visit(PointOf(step, reading));
                            return true;
                          });
  }

  absl::Status Add(const v1::Series& series, const AttemptKey& key, v1::Curve curve) {
    if (curve.points().empty()) return absl::OkStatus();
    *curve.mutable_series() = series;
    curve.set_rank(key.rank);
    curve.set_attempt(key.attempt);
    bytes_ += curve.ByteSizeLong();
    *page_.add_curves() = std::move(curve);
    return bytes_ < kPageBytes ? absl::OkStatus() : Send();
  }

  const Database& database_;
  const v1::ReadCurvesRequest& request_;
  const Caller& caller_;
  const Reply<v1::ReadCurvesResponse> reply_;
  v1::ReadCurvesResponse page_;
  size_t bytes_ = 0;
};

}  // namespace

absl::Status ReadCurves(Context& context, const v1::ReadCurvesRequest& request,
                        Reply<v1::ReadCurvesResponse> reply) {
  const StoreReader& reader = context.reader;
  const uint32_t run = context.run.id();
  if (request.max_points() != 0 &&
      (request.max_points() < kLeastThinnedPoints || request.max_points() > kMostThinnedPoints)) {
    return absl::InvalidArgumentError("a curve can be thinned to between 8 and 100,000 points");
  }
  const MonitorChoice choice(request.filter());
  // Read first: a step that an attempt counts has all its series listed.
  ABSL_ASSIGN_OR_RETURN(const auto attempts, MonitoredAttempts(reader, run));
  CurveReader curves(reader.database(), request, context.caller, reply);
  curves.page().mutable_attempts()->Add(attempts.begin(), attempts.end());
  if (const auto wanted = WantedSteps(run, request, choice, attempts); !wanted.empty()) {
    ABSL_ASSIGN_OR_RETURN(const auto chosen, ChosenSeries(reader, run, choice));
    for (const v1::Series& series : chosen) {
      for (const Wanted& each : wanted) ABSL_RETURN_IF_ERROR(curves.Read(series, each));
    }
  }
  return curves.Send();
}

}  // namespace probe::shard
