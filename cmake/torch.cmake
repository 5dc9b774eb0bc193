# Defines probe::torch and probe::torch_python from the torch that Python imports. Torch's own CMake
# package is avoided: for a CUDA build it demands a CUDA toolkit, which probe does not need.

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT PROBE_TORCH_DIR)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Install it, or pass -DPROBE_WITH_TORCH=OFF.")
  endif()
  set(PROBE_TORCH_DIR ${found} CACHE PATH "The folder of the torch package")
endif()

add_library(probe::torch INTERFACE IMPORTED)
# pip keeps the headers inside the package, and conda beside the other libraries'.
find_path(PROBE_TORCH_INCLUDE_DIR torch/library.h PATHS ${PROBE_TORCH_DIR}/include NO_DEFAULT_PATH)
find_path(PROBE_TORCH_INCLUDE_DIR torch/library.h REQUIRED)
target_include_directories(probe::torch INTERFACE
  ${PROBE_TORCH_INCLUDE_DIR} ${PROBE_TORCH_INCLUDE_DIR}/torch/csrc/api/include)
foreach(name c10 torch_cpu torch torch_python)
  find_library(PROBE_LIB_${name} ${name} PATHS ${PROBE_TORCH_DIR}/lib NO_DEFAULT_PATH REQUIRED)
  # conda puts links there, and a library finds its own dependencies only from its real place.
  file(REAL_PATH ${PROBE_LIB_${name}} PROBE_LIB_${name})
endforeach()
# Some of torch's classes have other members without NDEBUG, and libtorch is built with it.
target_compile_definitions(probe::torch INTERFACE $<$<NOT:$<CONFIG:Release>>:NDEBUG>)
# libtorch exports nothing that is called, but it loads the device backends.
target_link_libraries(probe::torch INTERFACE ${PROBE_LIB_c10} ${PROBE_LIB_torch_cpu}
  "-Wl,--push-state,--no-as-needed,${PROBE_LIB_torch},--pop-state")

add_library(probe::torch_python INTERFACE IMPORTED)
target_link_libraries(probe::torch_python INTERFACE probe::torch ${PROBE_LIB_torch_python} Python::Module)
