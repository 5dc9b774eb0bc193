#include "query/order.h"

#include <array>
#include <tuple>

#include "common/record/jobs.h"

namespace probe {
namespace {

// These are measured as the backward pass meets them, which is against the model's order.
bool IsBackward(v1::Reading::Stream stream) {
  return stream == v1::Reading::STREAM_ACTIVATION_GRADIENT ||
         stream == v1::Reading::STREAM_UNREDUCED_GRADIENT;
}

auto PlaceOf(const v1::Series& series) {
  return std::tuple(series.stream(), series.micro_step(), series.virtual_stage(),
                    series.pipeline_stage(),
                    IsBackward(series.stream()) ? ~series.order() : series.order(),
                    std::string_view(series.name()), series.id());
}

}  // namespace

Severity SeverityOf(const v1::Verdict& verdict) {
  switch (verdict.outcome()) {
    case v1::OUTCOME_FAIL:
      return verdict.blame() == v1::BLAME_DEVICE_AND_BENCH ? Severity::kFails
                                                           : Severity::kDeviceFails;
    case v1::OUTCOME_WARN:
      return Severity::kWarns;
    case v1::OUTCOME_PENDING:
      return Severity::kPending;
    case v1::OUTCOME_PASS:
      return Severity::kPasses;
    default:
      return Severity::kSkipped;
  }
}

v1::Outcome OutcomeOf(Severity severity) {
  constexpr std::array kOutcomes = {v1::OUTCOME_FAIL,    v1::OUTCOME_FAIL, v1::OUTCOME_WARN,
                                    v1::OUTCOME_PENDING, v1::OUTCOME_SKIP, v1::OUTCOME_PASS};
  return kOutcomes[static_cast<size_t>(severity)];
}

bool Earlier(const v1::Result& a, const v1::Result& b) {
  const auto order = [](const v1::Result& r) {
    return std::tuple(r.step(), r.id().sequence(), r.id().rank(), r.id().attempt());
  };
  return order(a) < order(b);
}

std::string ListingKey(std::string_view run, std::string_view job_id) {
  // No run's name holds a zero byte.
  std::string key(run);
  if (!job_id.empty() && job_id != kUnlaunchedJob) key.append(1, '\0').append(job_id);
  return key;
}

bool IsListedBefore(const v1::Series& a, const v1::Series& b) { return PlaceOf(a) < PlaceOf(b); }

absl::Status SendSeries(const std::vector<v1::Series>& series,
                        Reply<v1::ListSeriesResponse> reply) {
  constexpr int kSeriesInPage = 1000;
  for (auto next = series.begin(); next != series.end();) {
    v1::ListSeriesResponse page;
    while (next != series.end() && page.series_size() < kSeriesInPage) *page.add_series() = *next++;
    ABSL_RETURN_IF_ERROR(Send(reply, page));
  }
  return absl::OkStatus();
}

size_t PageSize(uint32_t asked) { return asked == 0 ? 100 : std::min<uint32_t>(asked, 1000); }

}  // namespace probe
