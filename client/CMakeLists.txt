probe_library(probe_transport_core
  SOURCES transport/block_pool.cc transport/checksum.cc transport/dictionary.cc
          transport/flat_call.cc transport/flat_settings.cc transport/flight_recorder.cc
          transport/folder_sink.cc transport/send_queue.cc transport/sender.cc transport/sink.cc
          transport/shared_folder_sink.cc transport/snapshotter.cc transport/spool.cc
          transport/spooler.cc transport/local_sink.cc transport/monitoring_records.cc
          transport/fork_delay.cc transport/launch.cc transport/shortfall.cc transport/verdict_news.cc
  DEPS probe_completeness probe_dump probe_net
  PCH ${PROBE_PCH_GRPC})
target_link_libraries(probe_transport_core PRIVATE libdeflate::libdeflate_shared nlohmann_json::nlohmann_json)

# Knows no torch, and exports nothing but the C functions of probe_transport.h.
add_library(probe_transport SHARED transport/client_state.cc transport/probe_ending.cc
  transport/probe_local.cc transport/probe_monitor.cc transport/probe_tools.cc transport/probe_transport.cc)
probe_include_own_folder(probe_transport PUBLIC)
target_link_libraries(probe_transport PRIVATE probe_transport_core absl::crc32c)
target_link_options(probe_transport PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/transport/exports.lds LINKER:--no-undefined)

if(NOT PROBE_WITH_TORCH)
  return()
endif()

# With those files of _capture that need no Python, it is the probe::client of an installation.
probe_library(probe_client SOURCES embed/client.cc embed/host.cc
  DEPS probe_operators probe_transport probe_torch_headers probe::torch)

# Knows torch, and of probe's libraries only the C interface.
file(GLOB capture_sources CONFIGURE_DEPENDS capture/*.cc)
probe_python_module(_capture ${capture_sources})
target_include_directories(_capture PRIVATE ${PROJECT_BINARY_DIR}/include/common_base)  # For constants.
target_link_libraries(_capture PRIVATE probe_operators probe_transport probe_torch_headers)
# The path of each operator crosses many small files.
set_target_properties(_capture PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
target_precompile_headers(_capture PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h>
  <torch/csrc/autograd/function.h> <torch/csrc/autograd/python_variable.h>)

# The judge, for checks inside the training process. It is loaded only when one is made.
probe_python_module(_judge check/bindings.cc check/checker.cc check/dispatch_files.cc
  check/function_verdict.cc check/tally.cc)
target_link_libraries(_judge PRIVATE probe_completeness probe_config probe_dump probe_judge)

set(package ${CMAKE_CURRENT_SOURCE_DIR}/python)
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${package}
  ${package}/*.py ${package}/*.pyi ${package}/*.typed)
foreach(file ${python_files})
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROBE_PYTHON_DIR}/${folder})
  file(CREATE_LINK ${package}/${file} ${PROBE_PYTHON_DIR}/${file} SYMBOLIC)
endforeach()
# So that pytest finds the plug-in under `./dev run` too, as it does in the wheel.
file(WRITE ${PROBE_PYTHON_DIR}/probe.dist-info/METADATA "Name: probe\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${PROBE_PYTHON_DIR}/probe.dist-info/entry_points.txt "[pytest11]\nprobe = pytest_probe\n")
