set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS repro_script.py)
file(READ repro_script.py script)
configure_file(repro_script.cc.in ${PROBE_GENERATED_DIR}/repro_script.cc @ONLY)

# Python files that `probe` finds beside its own folder.
configure_file(sitecustomize.py ${PROJECT_BINARY_DIR}/share/probe/exec/sitecustomize.py COPYONLY)
configure_file(gradients/plots.py ${PROJECT_BINARY_DIR}/share/probe/gradient_plots.py COPYONLY)
configure_file(check/references.py ${PROJECT_BINARY_DIR}/share/probe/check_references.py COPYONLY)

probe_library(probe_cli
  SOURCES call_text.cc capture.cc certs.cc connection.cc csv_export.cc findings.cc json_output.cc
          name_filters.cc output.cc report.cc repro.cc results.cc runs.cc show.cc ${PROBE_GENERATED_DIR}/repro_script.cc
          child_process.cc exec.cc export.cc import.cc private_server.cc uploader.cc placement.cc
          check/check.cc check/ledger.cc check/pool.cc check/relay.cc check/runner.cc
          check/state.cc check/tasks.cc
          conclusion.cc sources.cc report/redaction.cc
          authority.cc doctor.cc health.cc network_checks.cc status.cc
          diagnosis/anomaly_file.cc diagnosis/diagnose.cc diagnosis/first_nan.cc
          diagnosis/overflows.cc diagnosis/ranks.cc
          inspect/diff.cc inspect/difference.cc inspect/find.cc inspect/loaded_tensor.cc
          inspect/records.cc inspect/save_tensor.cc inspect/tensor.cc
          store_admin.cc suspects.cc progress.cc terminal.cc
          monitor/alerts.cc monitor/metrics.cc monitor/monitor_client.cc monitor/non_finite.cc
          monitor/wording.cc
          report/command.cc report/contents.cc report/junit.cc report/page.cc
          delivery/run_file.cc delivery/upload.cc
  DEPS probe_backup probe_folder_shard probe_gradients
  PCH ${PROBE_PCH_GRPC} <probe/v1/query.grpc.pb.h>)

target_sources(probe_cli PRIVATE
  compare/compare.cc compare/highlights.cc compare/mapping_files.cc compare/merge.cc
  compare/report.cc compare/result_files.cc compare/table.cc compare/workbook_reader.cc
  compare/workbook_writer.cc gradients/compare_grads.cc gradients/similarity_files.cc)
target_link_libraries(probe_cli PRIVATE pugixml::pugixml yaml-cpp::yaml-cpp ZLIB::ZLIB)

target_sources(probe_cli PRIVATE
  compare/input_file.cc compare/named_runs.cc graph/command.cc graph/vis_file.cc graph/vis_slots.cc)

include(ui/ui.cmake)

add_executable(probe main.cc flags/completion.cc flags/examples.cc flags/page_commands.cc
  flags/graph_commands.cc
  flags/command_line.cc flags/comparison_commands.cc flags/delivery_commands.cc
  flags/diagnosis_commands.cc flags/dump_commands.cc flags/operation_commands.cc
  flags/monitor_commands.cc flags/result_commands.cc flags/store_commands.cc)
target_link_libraries(probe PRIVATE probe_cli probe_cli11)
target_precompile_headers(probe PRIVATE ${PROBE_PCH_GRPC} <probe/v1/query.grpc.pb.h> <CLI/CLI.hpp>)
target_compile_options(probe PRIVATE -O0)  # It only reads flags, and compiles far sooner so.
