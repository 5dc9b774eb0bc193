# Defines probe::torch from PROBE_TORCH_DIR: the folder of libtorch, or of Python's torch package.

add_library(probe::torch INTERFACE IMPORTED)
# pip keeps the headers inside the package, and conda beside the other libraries'.
find_path(PROBE_TORCH_INCLUDE_DIR torch/library.h PATHS ${PROBE_TORCH_DIR}/include NO_DEFAULT_PATH)
find_path(PROBE_TORCH_INCLUDE_DIR torch/library.h REQUIRED)
target_include_directories(probe::torch INTERFACE
  ${PROBE_TORCH_INCLUDE_DIR} ${PROBE_TORCH_INCLUDE_DIR}/torch/csrc/api/include)
foreach(name c10 torch_cpu torch)
  find_library(PROBE_LIB_${name} ${name} PATHS ${PROBE_TORCH_DIR}/lib NO_DEFAULT_PATH REQUIRED)
  # conda puts links there, and a library finds its own dependencies only from its real place.
  file(REAL_PATH ${PROBE_LIB_${name}} PROBE_LIB_${name})
endforeach()
# Some of torch's classes have other members without NDEBUG, and libtorch is built with it.
target_compile_definitions(probe::torch INTERFACE $<$<NOT:$<CONFIG:Release>>:NDEBUG>)
# libtorch exports nothing that is called, but it loads the device backends.
target_link_libraries(probe::torch INTERFACE ${PROBE_LIB_c10} ${PROBE_LIB_torch_cpu}
  "-Wl,--push-state,--no-as-needed,${PROBE_LIB_torch},--pop-state")
