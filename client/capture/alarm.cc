#include "client/capture/alarm.h"

#include <cmath>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "client/capture/sampler.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

// A source raises the alarm again only after this many steps without a non-finite value.
constexpr uint64_t kQuietTurns = 8;

struct NonFinite {
  bool nan = false;
  bool infinity = false;

  void Add(const probe_tensor& tensor) {
    const probe_statistics& statistics = tensor.statistics;
    nan = nan || statistics.nan_count > 0;
    infinity =
        infinity || statistics.positive_infinity_count + statistics.negative_infinity_count > 0;
  }

  void Add(const probe_call& call, uint32_t begin, uint32_t end) {
    for (const probe_value& value : std::span(call.values + begin, call.values + end)) {
      if (value.kind == PROBE_TENSOR) Add(call.tensors[value.integer]);
      nan = nan || std::isnan(value.real);
      infinity = infinity || std::isinf(value.real);
    }
  }
};

// A source is an operator and its stack; {0, 0} stands for any NaN.
bool IsNews(std::pair<uint32_t, uint32_t> source) {
  static auto* const mutex = new std::mutex;
  static auto* const last_seen = new std::map<std::pair<uint32_t, uint32_t>, uint64_t>;
  const uint64_t turn = Session::Get().turn();
  const std::lock_guard lock(*mutex);
  const uint64_t before = std::exchange((*last_seen)[source], turn);
  return before == 0 || turn > before + kQuietTurns;
}

}  // namespace

void WatchForNonFinite(const probe_call& call) {
  NonFinite out;
  out.Add(call, call.results_begin, call.value_count);
  for (const probe_write& write : std::span(call.writes, call.write_count)) {
    out.Add(call.tensors[write.after]);
  }
  if (!out.nan && !out.infinity) return;
  NonFinite in;
  in.Add(call, 0, call.results_begin);
  const bool made = !in.nan && (out.nan || !in.infinity);
  const bool first_nan = out.nan && IsNews({0, 0});
  if ((made && IsNews({call.op.name, call.frame})) || first_nan) {
    Sampler::Get().RaiseAlarm(std::string(Session::Get().Text(call.op.name)) + " gave " +
                              (out.nan ? "a NaN" : "an infinity") + " at step " +
                              std::to_string(call.step));
  }
}

}  // namespace probe::capture
