probe_library(probe_transport_core
  SOURCES transport/block_pool.cc transport/dictionary.cc transport/flat_call.cc
          transport/send_queue.cc transport/sender.cc transport/snapshotter.cc
  DEPS probe_network
  PCH ${PROBE_PCH_GRPC})

# Knows no torch, and exports nothing but the C functions of probe_transport.h.
add_library(probe_transport SHARED transport/probe_transport.cc)
probe_include_own_folder(probe_transport PUBLIC)
target_link_libraries(probe_transport PRIVATE probe_transport_core)
target_link_options(probe_transport PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/transport/exports.lds LINKER:--no-undefined)

if(NOT PROBE_WITH_TORCH)
  return()
endif()

# Knows torch, and of probe's libraries only the C interface.
probe_python_module(_capture
  capture/bindings.cc capture/module_names.cc capture/observer.cc capture/operator_info.cc
  capture/precision.cc capture/python_hooks.cc capture/python_stack.cc capture/record.cc
  capture/scope.cc capture/session.cc capture/tensor_table.cc)
target_link_libraries(_capture PRIVATE probe_transport probe_common_headers)
target_precompile_headers(_capture PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h>)

file(GLOB python_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/python/probe/*)
file(MAKE_DIRECTORY ${PROBE_PYTHON_DIR}/probe)
foreach(file ${python_files})
  cmake_path(GET file FILENAME name)
  if(NOT IS_DIRECTORY ${file})
    file(CREATE_LINK ${file} ${PROBE_PYTHON_DIR}/probe/${name} SYMBOLIC)
  endif()
endforeach()
