#include "client/transport/probe_monitor.h"

#include <algorithm>
#include <filesystem>

#include "absl/status/status_macros.h"
#include "client/transport/client_state.h"
#include "client/transport/monitoring_records.h"
#include "common/config/monitor_destination.h"
#include "common/record/monitoring.h"

probe_client* probe_monitor_create(const char* text, const char* origin, char* error,
                                   size_t error_size) {
  probe_client* client = nullptr;
  probe::Attempt(error, error_size, [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const auto file, probe::ConfigObject::Parse(text, origin));
    ABSL_ASSIGN_OR_RETURN(probe::ClientConfig config, probe::ReadMonitorDestination(file));
    ABSL_ASSIGN_OR_RETURN(config, probe::CheckPaths(file, std::move(config)));
    client = new probe_client(std::move(config));
    return absl::OkStatus();
  });
  return client;
}

const char* probe_client_run(const probe_client* client) { return client->config.run.c_str(); }

int probe_same_destination(const probe_client* one, const probe_client* other) {
  const probe::ClientConfig &a = one->config, &b = other->config;
  if (!a.host.empty() && !b.host.empty()) {
    return std::ranges::equal(a.servers, b.servers, [](const auto& x, const auto& y) {
      return x.host == y.host && x.port == y.port;
    });
  }
  std::error_code ignored;
  return a.nfs_path == b.nfs_path ? !a.nfs_path.empty()
                                  : std::filesystem::equivalent(a.nfs_path, b.nfs_path, ignored);
}

void probe_order_capture(probe_client* client, uint32_t full_steps) {
  client->orders.Capture(full_steps);
}

uint64_t probe_ordered_steps(const probe_client* client) {
  return client->orders.full_steps_taken();
}

void probe_submit_monitoring(probe_client* client, const probe_monitoring* step) {
  const bool described = probe::OrZero([&] {
    const uint32_t name = client->dictionary.Intern("monitor");
    probe::SplitMonitoring(*step, [&](probe_call& record) {
      record.sequence = ++client->monitoring_sequence;
      record.op.name = name;
      probe_submit(client, &record);
    });
    return true;
  });
  if (!described) {
    probe_gap_of_kind(client, PROBE_GAP_CAPTURE_ERROR, probe::v1::Call::KIND_MONITORING, step->step,
                      nullptr);
  }
}
