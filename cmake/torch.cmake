# Defines probe::torch and probe::torch_python from the torch that Python imports. Torch's own CMake
# package is avoided: for a CUDA build it demands a CUDA toolkit, which probe does not need.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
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

include(${CMAKE_CURRENT_LIST_DIR}/libtorch.cmake)

find_library(PROBE_LIB_torch_python torch_python PATHS ${PROBE_TORCH_DIR}/lib NO_DEFAULT_PATH REQUIRED)
file(REAL_PATH ${PROBE_LIB_torch_python} PROBE_LIB_torch_python)
add_library(probe::torch_python INTERFACE IMPORTED)
target_link_libraries(probe::torch_python INTERFACE probe::torch ${PROBE_LIB_torch_python} Python::Module)
