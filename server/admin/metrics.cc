#include "server/admin/metrics.h"

#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/net/channel.h"
#include "prometheus/exposer.h"
#include "prometheus/metric_family.h"

namespace probe {
namespace {

using prometheus::MetricType;

class Families {
 public:
  // Starts a family, to which With then adds values. A counter's name ends in "_total".
  Families& Add(const std::string& name, std::string help) {
    all_.push_back({"probe_" + name, std::move(help),
                    name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
    return *this;
  }

  template <typename Number>
  Families& With(Number value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    const auto number = static_cast<double>(value);
    all_.back().metric.push_back(
        {.label = std::move(labels), .counter = {number}, .gauge = {number}});
    return *this;
  }

  std::vector<prometheus::MetricFamily> Take() { return std::move(all_); }

 private:
  std::vector<prometheus::MetricFamily> all_;
};

void AddStatus(const v1::GetStatusResponse& status, Families& out) {
  const v1::Counts& counts = status.counts();
  out.Add("build_info", "The server's version.").With(1, {{"version", status.version()}});
  out.Add("start_time_seconds", "When it started.").With(status.started_unix_seconds());
  out.Add("clients", "Ranks that are uploading.").With(status.clients_size());
  out.Add("backlog_calls", "Calls that wait for a verdict.").With(status.backlog());
  out.Add("workers", "Replay workers that are running.").With(status.workers().running());
  out.Add("workers_wanted", "Replay workers that should be.").With(status.workers().wanted());
  out.Add("runs", "Runs in the store.").With(status.runs());
  out.Add("calls", "Judged calls in the store.")
      .With(counts.failed(), {{"verdict", "fail"}})
      .With(counts.warned(), {{"verdict", "warn"}})
      .With(counts.passed(), {{"verdict", "pass"}})
      .With(counts.skipped(), {{"verdict", "skip"}});
  out.Add("findings", "Kinds of failure in the latest job of each run that has any.");
  for (const auto& run : status.failing_runs()) out.With(run.findings(), {{"run", run.run()}});
  out.Add("failed_calls", "Failed calls in those jobs.");
  for (const auto& run : status.failing_runs()) out.With(run.failed_calls(), {{"run", run.run()}});
  out.Add("lost_calls", "Calls in the gaps of the stored runs.").With(counts.lost());
  out.Add("damaged_chunks", "Stored chunks that are known to be damaged.")
      .With(status.damaged_chunks());
  out.Add("store_bytes", "What the store takes on disk.").With(status.disk().used_bytes());
  out.Add("store_quota_bytes", "Its quota, or 0.").With(status.disk().quota_bytes());
  out.Add("disk_free_bytes", "What is free on its file system.").With(status.disk().free_bytes());
  out.Add("store_full", "1 while uploads are refused for want of room.").With(status.disk().full());
  out.Add("warnings", "How many warnings `probe status` shows.").With(status.warnings_size());

  std::map<std::string, int64_t> soonest;
  const auto note = [&](const std::string& kind, int64_t time) {
    int64_t& known = soonest.try_emplace(kind, time).first->second;
    known = std::min(known, time);
  };
  for (const auto& expiry : status.expiries()) note(expiry.kind(), expiry.unix_seconds());
  for (const auto& caller : status.callers()) note("client", caller.expires_unix_seconds());
  out.Add("tls_expiry_time_seconds", "When the first of each kind expires.");
  for (const auto& [kind, time] : soonest) out.With(time, {{"kind", kind}});
}

class Collector final : public prometheus::Collectable {
 public:
  Collector(OperationsService& operations, const Arrivals& arrivals)
      : operations_(operations), arrivals_(arrivals) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Families out;
    AddStatus(operations_.Describe(), out);
    out.Add("received_records_total", "Calls and other records received, repeats too.")
        .With(arrivals_.records.load());
    out.Add("received_tensor_bytes_total", "Bytes of tensors' chunks received, repeats too.")
        .With(arrivals_.chunk_bytes.load());
    out.Add("rpcs_total", "Admitted RPCs that have ended.");
    for (const auto& [key, count] : operations_.sources().calls.endings()) {
      out.With(count, {{"method", key.first}, {"code", absl::StatusCodeToString(key.second)}});
    }
    out.Add("refused_rpcs_total", "RPCs refused for their certificate or its roles.");
    if (const Gate* gate = operations_.sources().gate) {
      for (const auto& [cause, count] : gate->refusals()) {
        out.With(count, {{"cause", std::string(cause)}});
      }
    }
    return out.Take();
  }

 private:
  OperationsService& operations_;
  const Arrivals& arrivals_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const std::string& host,
                                                                    int port,
                                                                    OperationsService& operations,
                                                                    const Arrivals& arrivals) {
  const std::string address = JoinHostPort(host, port);
  std::unique_ptr<MetricsServer> self(new MetricsServer);
  self->collector_ = std::make_shared<Collector>(operations, arrivals);
  try {
    self->exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
        "listening_ports", address, "num_threads", "2", "request_timeout_ms", "5000"});
  } catch (const std::exception&) {  // Its text names no cause.
    return absl::UnavailableError("cannot serve metrics on " + address);
  }
  self->exposer_->RegisterCollectable(self->collector_);
  return self;
}

MetricsServer::MetricsServer() = default;
MetricsServer::~MetricsServer() = default;

int MetricsServer::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace probe
