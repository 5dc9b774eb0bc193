// Reads the monitor's histograms. No index holds them, so they come from the records themselves.
#include <map>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/shard/handlers.h"
#include "server/shard/series.h"
#include "server/store/monitoring_index.h"

namespace probe::shard {
namespace {

using History = v1::ReadHistogramsResponse::History;

constexpr uint32_t kMostSteps = 256;
constexpr size_t kMostBins = 1 << 20;  // In one answer.

class HistogramReader {
 public:
  HistogramReader(const StoreReader& reader, const AttemptKey& key, const MonitorChoice& choice)
      : reader_(reader), key_(key), choice_(choice) {}

  // Reads the first step that has records, from `first` on. Returns that step, if there is one.
  absl::StatusOr<std::optional<uint64_t>> ReadStepFrom(uint64_t first) {
    std::optional<uint64_t> step;
    v1::Call call;
    ABSL_RETURN_IF_ERROR(
        reader_.database().Scan(keys::Monitoring(key_), keys::Monitoring(key_, first),
                                [&](auto, std::string_view value) -> absl::StatusOr<bool> {
                                  ABSL_RETURN_IF_ERROR(ParseStored(value, call));
                                  if (step && call.step() != *step) return false;
                                  step = call.step();
                                  if (choice_.AdmitsStep(*step)) ABSL_RETURN_IF_ERROR(Add(call));
                                  return true;
                                }));
    return step;
  }

  void Finish(v1::ReadHistogramsResponse& response) {
    for (auto& [id, history] : histories_) *response.add_histories() = std::move(history);
    std::ranges::sort(*response.mutable_histories(), IsListedBefore, &History::series);
  }

 private:
  absl::Status Add(v1::Call& call) {
    const auto plain = [](const v1::Reading& reading) { return reading.histogram().empty(); };
    if (std::ranges::all_of(call.monitoring().readings(), plain)) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(reader_.Resolve(key_, call));
    for (const v1::Reading& reading : call.monitoring().readings()) {
      if (plain(reading)) continue;
      v1::Series series = SeriesOf(call.monitoring(), reading);
      if (!choice_.Admits(series)) continue;
      bins_ += reading.histogram_size();
      if (bins_ > kMostBins) {
        return absl::ResourceExhaustedError("too many histograms; choose fewer tensors or steps");
      }
      History& history = histories_[series.id()];
      *history.mutable_series() = std::move(series);
      v1::ReadHistogramsResponse::Histogram& histogram = *history.add_histograms();
      histogram.set_step(call.step());
      *histogram.mutable_counts() = reading.histogram();
    }
    return absl::OkStatus();
  }

  const StoreReader& reader_;
  const AttemptKey key_;
  const MonitorChoice& choice_;
  std::map<uint64_t, History> histories_;
  size_t bins_ = 0;
};

}  // namespace

absl::StatusOr<v1::ReadHistogramsResponse> ReadHistograms(
    Context& context, const v1::ReadHistogramsRequest& request) {
  if (request.max_steps() < 1 || request.max_steps() > kMostSteps) {
    return absl::InvalidArgumentError(absl::StrCat("max_steps must be from 1 to ", kMostSteps));
  }
  const StoreReader& reader = context.reader;
  const stored::Run& run = context.run;
  ABSL_ASSIGN_OR_RETURN(const auto attempts, MonitoredAttempts(reader, run.id()));
  v1::MonitorFilter filter = request.filter();
  filter.clear_attempts();
  const MonitorChoice choice(filter);
  const v1::MonitoredAttempt* chosen = nullptr;
  for (const v1::MonitoredAttempt& attempt : attempts) {
    if (attempt.steps() == 0 || !choice.AdmitsAttempt(attempt.rank(), attempt.attempt())) continue;
    if (chosen == nullptr || chosen->rank() == attempt.rank()) chosen = &attempt;
  }
  v1::ReadHistogramsResponse response;
  if (chosen == nullptr || choice.steps().empty()) return response;
  response.set_rank(chosen->rank());

  const uint64_t first = std::max(chosen->first_step(), choice.steps().front().first);
  const uint64_t last = std::min(chosen->last_step(), choice.steps().back().last);
  HistogramReader histograms(reader, {run.id(), chosen->rank(), chosen->attempt()}, choice);
  const uint32_t gaps = std::max<uint32_t>(request.max_steps() - 1, 1);
  std::optional<uint64_t> read;
  for (uint32_t left = request.max_steps(); first <= last && left-- > 0;) {
    const uint64_t step = last - absl::Uint128Low64(absl::uint128(last - first) * left / gaps);
    if (read && step <= *read) continue;
    if (context.caller.Gone()) return ReaderHasGone();
    ABSL_ASSIGN_OR_RETURN(read, histograms.ReadStepFrom(step));
  }
  histograms.Finish(response);
  return response;
}

}  // namespace probe::shard
