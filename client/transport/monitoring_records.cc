#include "client/transport/monitoring_records.h"

#include <algorithm>
#include <span>
#include <vector>

#include "client/transport/flat_call.h"
#include "common/base/text.h"
#include "common/record/monitoring.h"
#include "google/protobuf/arena.h"

namespace probe {
namespace {

constexpr int kReadingsInRecord = 512;
constexpr int kAlertsInRecord = 128;

void Encode(const probe_reading& from, v1::Reading& out) {
  out.set_stream(static_cast<v1::Reading::Stream>(from.stream));
  out.mutable_name()->set_id(from.name);
  out.mutable_kind()->set_id(from.kind);
  out.set_virtual_stage(from.virtual_stage);
  if (from.micro_step >= 0) out.set_micro_step(from.micro_step);
  out.set_order(from.order);
  out.set_dtype(static_cast<v1::DType>(from.dtype));
  out.mutable_shape()->Add(from.shape, from.shape + from.dims);
  out.set_elements(from.elements);
  if (from.has_statistics != 0) EncodeStatistics(from.statistics, *out.mutable_statistics());
  if (from.near_zero_count >= 0) out.set_near_zero_count(from.near_zero_count);
  out.set_sharing(static_cast<v1::Reading::Sharing>(from.sharing));
  out.mutable_histogram()->Add(from.histogram, from.histogram + from.bins);
}

void Encode(const probe_alert& from, uint32_t reading, v1::Alert& out) {
  out.set_reading(reading);
  out.mutable_rule()->set_id(from.rule);
  out.mutable_statistic()->set_id(from.statistic);
  out.set_value(from.value);
  if (from.has_expected != 0) out.set_expected(from.expected);
  out.set_message(ValidUtf8(std::string_view(from.message).substr(0, kMaxAlertMessageBytes)));
}

void Describe(const probe_monitoring& step, v1::Monitoring& out) {
  out.set_pipeline_stage(step.pipeline_stage);
  out.set_tensor_rank(step.tensor_rank);
  out.set_monitored_ranks(step.monitored_ranks);
  if (step.peer_threshold != 0) out.set_peer_threshold(step.peer_threshold);
  if (step.full_steps != 0) out.mutable_on_alert()->set_full_steps(step.full_steps);
  if (step.send_recorder != 0) out.mutable_on_alert()->set_send_recorder(true);
}

}  // namespace

void SplitMonitoring(const probe_monitoring& step, absl::FunctionRef<void(probe_call&)> visit) {
  std::vector<probe_alert> alerts(step.alerts, step.alerts + step.alert_count);
  std::ranges::stable_sort(alerts, {}, &probe_alert::reading);
  auto alert = alerts.begin();
  uint32_t next = 0;
  do {
    google::protobuf::Arena arena;
    auto& part = *google::protobuf::Arena::Create<v1::Monitoring>(&arena);
    Describe(step, part);
    for (; next < step.reading_count && part.readings_size() < kReadingsInRecord &&
           part.alerts_size() < kAlertsInRecord;
         ++next) {
      for (; alert != alerts.end() && alert->reading == next; ++alert) {
        Encode(*alert, part.readings_size(), *part.add_alerts());
      }
      Encode(step.readings[next], *part.add_readings());
    }
    part.set_continued(next < step.reading_count);
    const std::string bytes = part.SerializeAsString();
    probe_call call{.step = step.step,
                    .kind = v1::Call::KIND_MONITORING,
                    .byte_count = static_cast<uint32_t>(bytes.size()),
                    .bytes = bytes.data()};
    visit(call);
  } while (next < step.reading_count);
}

}  // namespace probe
