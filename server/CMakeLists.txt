probe_generate_proto(stored ROOT ${CMAKE_CURRENT_SOURCE_DIR}/store FILES stored.proto)
probe_generate_proto(health ROOT ${PROJECT_SOURCE_DIR}/proto FILES grpc/health/v1/health.proto)
add_library(probe_server_proto STATIC ${stored} ${health})
target_link_libraries(probe_server_proto PUBLIC probe_proto)
target_compile_options(probe_server_proto PRIVATE -w)

probe_library(probe_log SOURCES log.cc DEPS probe_base)
target_link_libraries(probe_log PRIVATE nlohmann_json::nlohmann_json)

probe_library(probe_server
  SOURCES server.cc server_config.cc
          access/audit_log.cc access/gate.cc access/handshake_log.cc access/open_calls.cc
          access/rules.cc
          operations/metrics.cc operations/operations_service.cc
          ingest/checks.cc ingest/folder_watch.cc query/run_export.cc
          ingest/ingest_service.cc ingest/intake.cc ingest/upload.cc
          query/calls.cc query/filter.cc query/listing.cc query/query_service.cc query/summary.cc
          ingest/decoder.cc ingest/upload_stream.cc replay/memory.cc
          query/comparisons.cc query/jobs.cc query/store_source.cc query/unmatched.cc
          store/jobs.cc store/migration.cc peers/spread_jobs.cc
          browse/browse_service.cc browse/histograms.cc browse/spread_browse.cc
          ranks/rank_comparer.cc ranks/step_source.cc store/writer_ranks.cc
          replay/replay_service.cc replay/scheduler.cc replay/settings.cc replay/supervisor.cc
          replay/job_dispatcher.cc replay/remote_worker_host.cc replay/remote_service.cc replay/worker_pool.cc
          store/chunk_file.cc store/database.cc store/keys.cc store/known_verdicts.cc
          store/reader.cc store/tally.cc store/writer.cc store/damage.cc store/writer_damage.cc
          store/chunk_index.cc store/deleted_runs.cc store/disk_guard.cc store/engine.cc
          store/writer_removal.cc store/monitoring_index.cc store/writer_monitoring.cc
          monitor/alert_pages.cc monitor/curves.cc monitor/index_check.cc monitor/monitor_service.cc
          monitor/peer_rule.cc monitor/peer_step.cc monitor/peer_watch.cc monitor/series.cc
          admin/admin_service.cc admin/housekeeper.cc admin/retention.cc admin/store_check.cc
          admin/thinning.cc
          ranks/due_steps.cc
          peers/answers.cc peers/errands.cc peers/group.cc peers/inquiry.cc peers/membership.cc
          peers/peers.cc peers/placement.cc peers/spread_admin.cc peers/spread_listing.cc
          peers/spread_queries.cc peers/spread_run.cc peers/spread_source.cc peers/spread_steps.cc
          peers/spread_summary.cc peers/store_answers.cc peers/ticket_times.cc
          monitor/watched_run.cc peers/monitor_answers.cc peers/spread_monitor.cc
          peers/spread_watch.cc
  DEPS probe_backup probe_log probe_query probe_server_proto
  PCH ${PROBE_PCH_GRPC} <probe/v1/query.pb.h>)
target_link_libraries(probe_server PRIVATE RocksDB::rocksdb-shared gRPC::grpc++_reflection
  prometheus-cpp::pull absl::log_initialize absl::log_sink absl::log_sink_registry)

add_executable(probe-server main.cc)
target_link_libraries(probe-server PRIVATE probe_server probe_cli11)

if(NOT PROBE_WITH_TORCH)
  return()
endif()

# The only part of the bench host that links torch.
probe_library(probe_worker
  SOURCES worker/job_tensors.cc worker/references.cc worker/worker.cc
  DEPS probe_judge probe_log probe_net)

add_executable(probe-worker worker/main.cc)
target_link_libraries(probe-worker PRIVATE probe_worker)

probe_python_module(_worker worker/bindings.cc)
target_link_libraries(_worker PRIVATE probe_worker)
