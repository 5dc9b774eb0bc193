/* The part of libprobe_transport's C interface that carries the monitor's readings. The rules of
 * probe_transport.h apply. */
#pragma once

#include "client/transport/probe_transport.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As probe_client_create, from the text of the monitor's file, which `origin` names;
 * see common/config/monitor_destination.h. */
PROBE_API probe_client* probe_monitor_create(const char* text, const char* origin, char* error,
                                             size_t error_size);

/* The run that the config names, or "". Valid as long as the client is. */
PROBE_API const char* probe_client_run(const probe_client* client);

/* Whether the two send to the same server, or the same shared folder. */
PROBE_API int probe_same_destination(const probe_client* one, const probe_client* other);

/* As if the server had ordered it, unless the server has turned capture off. */
PROBE_API void probe_order_capture(probe_client* client, uint32_t full_steps);

/* How many steps probe_client_orders has said to capture whole. */
PROBE_API uint64_t probe_ordered_steps(const probe_client* client);

typedef struct probe_reading {
  probe_statistics statistics;
  uint64_t elements;
  int64_t micro_step, near_zero_count; /* -1: none. */
  const int64_t* shape;
  const uint64_t* histogram;
  int32_t stream, dtype, sharing;
  uint32_t name, kind, virtual_stage, order, dims, bins, has_statistics;
} probe_reading;

typedef struct probe_alert {
  double value, expected;
  const char* message;
  uint32_t reading, rule, statistic, has_expected;
} probe_alert;

typedef struct probe_monitoring {
  uint64_t step;
  double peer_threshold; /* 0: none. */
  uint32_t pipeline_stage, tensor_rank, monitored_ranks;
  uint32_t full_steps, send_recorder; /* Of `on_alert`. */
  uint32_t reading_count, alert_count;
  const probe_reading* readings;
  const probe_alert* alerts;
} probe_monitoring;

/* Queues a copy of one whole step, or counts it as lost. Blocks as probe_snapshot does. */
PROBE_API void probe_submit_monitoring(probe_client* client, const probe_monitoring* step);

#ifdef __cplusplus
}
#endif
