probe_generate_proto(stored ROOT ${CMAKE_CURRENT_SOURCE_DIR}/store FILES stored.proto)
probe_generate_proto(health ROOT ${PROJECT_SOURCE_DIR}/proto FILES grpc/health/v1/health.proto)
add_library(probe_server_proto STATIC ${stored} ${health})
target_link_libraries(probe_server_proto PUBLIC probe_proto)
target_compile_options(probe_server_proto PRIVATE -w)

probe_library(probe_log SOURCES log.cc DEPS probe_base)
target_link_libraries(probe_log PRIVATE nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS
  access/*.cc admin/*.cc cluster/*.cc ingest/*.cc replay/*.cc shard/*.cc store/*.cc watch/*.cc)
probe_library(probe_server SOURCES query_service.cc server.cc server_config.cc ${sources}
  DEPS probe_backup probe_log probe_query probe_server_proto
  PCH ${PROBE_PCH_GRPC} <probe/v1/peers.pb.h>)
target_link_libraries(probe_server PRIVATE RocksDB::rocksdb-shared gRPC::grpc++_reflection
  CURL::libcurl prometheus-cpp::pull absl::log_initialize absl::log_sink absl::log_sink_registry)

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
