set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS repro_script.py)
file(READ repro_script.py script)
configure_file(repro_script.cc.in ${PROBE_GENERATED_DIR}/repro_script.cc @ONLY)

probe_library(probe_cli
  SOURCES call_text.cc certs.cc connection.cc csv_export.cc findings.cc json_output.cc output.cc
          report.cc repro.cc results.cc runs.cc show.cc ${PROBE_GENERATED_DIR}/repro_script.cc
  DEPS probe_network
  PCH ${PROBE_PCH_GRPC} <probe/v1/query.grpc.pb.h>)
target_link_libraries(probe_cli PRIVATE nlohmann_json::nlohmann_json)

add_executable(probe main.cc)
target_link_libraries(probe PRIVATE probe_cli CLI11::CLI11)
